"""What the site is made of, and how it is written out as a static folder."""

import json
from collections.abc import Callable
from pathlib import Path

import tablm
from tablm.errors import UsageError
from tablm.host.bytecode import bytecode
from tablm.host.manual import manual_folder
from tablm.host.runtime import LATE_WHEELS, PYODIDE, late_folder, runtime_folder
from tablm.host.wheel import WEB, WHEEL_NAME, build_wheel, files_under

# A site maps URL paths to a file, to a folder (the path is empty or ends in "/"),
# or to a function that makes a file's bytes or a folder.
Content = Path | Callable[[], bytes | Path]
Site = dict[str, Content]

_MANIFEST = "tablm-site.json"
_BYTECODE = "tablm-bytecode.zip"
_MODULE_FILES = ("tablm.js", "tablm.d.ts", "python.js", "worker.js", "boot.js")


def make_site(files: Path | None = None) -> Site:
    """The page, its runtime and tablm's wheel, with the folder `files` as files/."""
    compiled = bytecode()
    site: Site = {
        "": WEB,
        "runtime/": runtime_folder(),
        "packages/": late_folder(),
        "manual/": manual_folder,
        WHEEL_NAME: build_wheel,
        _BYTECODE: lambda: compiled,
        _MANIFEST: lambda: _manifest([]),
    }
    if files is not None:
        site["files/"] = files
    return site


def write_site(out: Path, *, manual: bool = True) -> None:
    """Write the site into `out`. Only files of an earlier build are replaced or removed."""
    site, contents = make_site(), dict[str, bytes]()
    if not manual:
        del site["manual/"]
    for prefix, entry in site.items():
        content = entry() if callable(entry) else entry
        if isinstance(content, Path):
            contents |= {prefix + name: path.read_bytes() for name, path in files_under(content)}
        else:
            contents[prefix] = content
    _write(out, contents, _manifest)


def write_package(out: Path) -> None:
    """Write what `npm pack` needs: the ES module, and Python. A bundler copies those from there."""
    runtime = (path for path in runtime_folder().iterdir() if path.is_file())
    contents = {name: (WEB / name).read_bytes() for name in _MODULE_FILES}
    contents |= {f"runtime/{path.name}": path.read_bytes() for path in runtime}
    contents |= {WHEEL_NAME: build_wheel(), _BYTECODE: bytecode(), _MANIFEST: b""}
    loader = "runtime/pyodide.mjs"  # Vite complains of a source map that is named and missing
    contents[loader] = contents[loader].partition(b"//# sourceMappingURL")[0]
    package = {
        "name": "tablm",
        "version": tablm.__version__,
        "description": f"Language models in a browser tab, on WebGPU and Pyodide {PYODIDE.version}",
        "license": "Apache-2.0",
        "type": "module",
        "exports": {".": {"types": "./tablm.d.ts", "default": "./tablm.js"}},
        "browser": {"ws": False},  # which Pyodide imports only under Node
        "files": sorted(contents),
    }
    contents["package.json"] = json.dumps(package, indent=2).encode()
    # No "packages": a bundler would rename those wheels, and micropip reads their names.
    manifest = {"version": 1, "wheel": WHEEL_NAME}
    _write(out, contents, lambda written: json.dumps(manifest | {"written": written}).encode())


def _write(out: Path, contents: dict[str, bytes], manifest: Callable[[list[str]], bytes]) -> None:
    earlier = _earlier_build(out)
    folders = {(out / name).parent for name in contents}
    obstacles = [folder for folder in folders if not folder.is_dir()]
    for path in [*obstacles, *(out / name for name in contents.keys() - earlier)]:
        if path.exists() or path.is_symlink():
            raise UsageError(
                f"{path} is in the way, and `tablm build` did not write it. "
                "Move it, or build into another folder."
            )
    # Claimed first, so that the next build knows its own files even if this one is cut short.
    out.mkdir(parents=True, exist_ok=True)
    (out / _MANIFEST).write_bytes(manifest(sorted(earlier | contents.keys())))
    for name in earlier - {_MANIFEST}:
        (out / name).unlink()
    for name in contents.keys() - {_MANIFEST}:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(contents[name])
    (out / _MANIFEST).write_bytes(manifest(sorted(contents)))


def _manifest(written: list[str]) -> bytes:
    """`files` are those that web/offline.js stores."""
    files = [WHEEL_NAME, _BYTECODE, _MANIFEST, *(name for name, _ in files_under(WEB))]
    files += [f"runtime/{name}" for name, _ in files_under(runtime_folder())]
    packages = {
        module: [f"packages/{module}/{name}" for name, _ in files_under(late_folder() / module)]
        for module in LATE_WHEELS
    }
    # Parquet's library is too large to store for every visitor.
    files += packages["chardet"] + packages["pypdf"]
    manifest = {"version": 1, "wheel": WHEEL_NAME, "packages": packages, "files": files}
    return json.dumps(manifest | {"written": written}, indent=1).encode()


def _earlier_build(out: Path) -> set[str]:
    """The files in `out` that its manifest claims."""
    try:
        claimed = set(json.loads((out / _MANIFEST).read_bytes())["written"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return set()
    return claimed & {name for name, _ in files_under(out)}
