"""Lets MkDocs show text that is written for `help()` and for a reader of the repository."""

import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import tablm.host.wheel

ARGUMENT = re.compile(r"^(\w+(?:, \w+)*)  +(?=\S)", re.M)  # a name, and its meaning in a column
PAGE = re.compile(r"docs/([\w-]+\.md)")
LINK_TO_SOURCE = re.compile(r"\[([^\]]+)\]\(\.\./[^)]*\)")


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = re.sub(r"\n {4,}", " ", obj.docstring.value)
            text = ARGUMENT.sub(r"\n`\1`\n:   ", text)
            obj.docstring.value = PAGE.sub(r"[docs/\1](../\1)", text)


def on_config(config: MkDocsConfig) -> None:
    options = config.plugins["mkdocstrings"].config.handlers["python"]["options"]
    options["extensions"] = [f"{Path(__file__)}:Docstrings"]


def on_files(files: Files, config: MkDocsConfig) -> None:
    icon = tablm.host.wheel.WEB / "icon.svg"
    files.append(File.generated(config, "icon.svg", abs_src_path=str(icon)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """The site does not hold the source, so a link to one of its files becomes plain text."""
    return markdown if "/" in page.file.src_uri else LINK_TO_SOURCE.sub(r"\1", markdown)
