"""The npm packages that the page imports. Each is served as runtime/FOLDER/index.js."""

import re
from typing import NamedTuple


class Library(NamedTuple):
    name: str
    version: str
    sha256: str
    module: str = "dist/index.js"
    others: tuple[str, ...] = ("LICENSE",)

    @property
    def folder(self) -> str:
        """As npm names its archive."""
        return self.name.removeprefix("@").replace("/", "-")


LIBRARIES = (
    Library(
        "@codemirror/autocomplete",
        "6.20.4",
        "40b9657b137284426bcd829cdee7dc78a748337de997a12b10b5c725f67aa0d0",
    ),
    Library(
        "@codemirror/commands",
        "6.11.2",
        "0855ce82cd6ee087588705c11bded0d63ee205d23c9cd85167d4c3d1c953cc49",
    ),
    Library(
        "@codemirror/lang-python",
        "6.2.1",
        "022a075ece066c3015dce4fbddd4d8b6f597679e756d50e697ec16cd3e5b59ca",
    ),
    Library(
        "@codemirror/language",
        "6.13.1",
        "e711ec28da046f6c163e777c5466d8ac805ee9ef5f51c511e8729c6789be7f83",
    ),
    Library(
        "@codemirror/state",
        "6.7.6",
        "91d75acc955ceeaf86af9396c11cda7694fe6222aac8427fa033d89eff5ac839",
    ),
    Library(
        "@codemirror/streamparser",
        "6.0.0",
        "b4888c5ab40350e7a1747d765948a8fa45cfd127c479dd4cdef8097046efe14a",
    ),
    Library(
        "@codemirror/view",
        "6.44.3",
        "28156da2414e4b52cf3979aa6a08ca37185776db60b42e4b1b10c6a3f98637ab",
    ),
    Library(
        "@highlightjs/cdn-assets",
        "11.13.0",
        "8e4c711599f5dc4fb4000ab3c3d4fe5ae6d5057405c7e8f99eea7850fa8c3f8c",
        "es/highlight.min.js",
    ),
    Library(
        "@lezer/common", "1.5.7", "86538f2eddc95599553ee04b6d61eb757a144d35f97a981c945e71ba02befe2f"
    ),
    Library(
        "@lezer/highlight",
        "1.2.5",
        "e349eec1ff4382439c1e6286ae937e0203a8349c5192e2e133863391775ac7ff",
    ),
    Library(
        "@lezer/lr", "1.4.14", "9be3b175622c32d1c253317cfd37eface2e3d4e8f221e93b9c2d01a7c9fcd8cd"
    ),
    Library(
        "@lezer/python",
        "1.1.21",
        "dc77e3ac1c0d068f79b04be1290ae7650e74e99db4bf8affd707e9ca2d999df4",
    ),
    Library(
        "@marijn/find-cluster-break",
        "1.0.4",
        "5d12b770b64d46632c84fcd18e1d4c09f195ed0f5dbc71f94a41f0af333eaeae",
        "src/index.js",
    ),
    Library(
        "crelt",
        "1.0.7",
        "3542299c0278fdc26aceb2b13d31bffbcb89d7367706bbc457130e3fd103c03e",
        "index.js",
    ),
    Library(
        "dompurify",
        "3.5.1",
        "a13c474a366d6541480de303d81602ee7c5c2f1f4f343e8ccb0cc004a4e9e7ca",
        "dist/purify.es.mjs",
    ),
    Library(
        "katex",
        "0.19.6",
        "cf348da4fc30d70ef79a2f0a4def02c734c7fce26b0b401f995ec0f31a02b771",
        "dist/katex.mjs",
        ("LICENSE", "dist/katex.min.css", "dist/fonts/*.woff2"),
    ),
    Library(
        "marked",
        "18.4.2",
        "87595069257039c0e0930d33d33db2a85dc94fe90035d3ee177832425b99d9df",
        "lib/marked.esm.js",
    ),
    Library(
        "style-mod",
        "4.1.5",
        "c4a44844213a141da55c51a2f81d701acdb9944465328b4a2a6b9626c6d9fc39",
        "src/style-mod.js",
    ),
    Library(
        "w3c-keyname",
        "2.2.8",
        "05d21484026d1f2dd842c843181e391e66d60f1d5dff292d562c3f40302dab36",
        "index.js",
    ),
    Library(
        "uplot",
        "1.6.32",
        "4b8a8191e425658e3ea8c8c1314b0fc679c861ee3a1af2b20c7b16ba50b5133d",
        "dist/uPlot.esm.js",
        ("LICENSE", "dist/uPlot.min.css"),
    ),
)

_IMPORT = re.compile(r"""^((?:import|export) .* from )["']([^"']+)["']""", re.MULTILINE)


def with_relative_imports(source: str) -> str:
    """An import map would do the same, but only as an inline script, which the page forbids."""
    folders = {library.name: library.folder for library in LIBRARIES}
    return _IMPORT.sub(lambda match: f'{match[1]}"../{folders[match[2]]}/index.js"', source)
