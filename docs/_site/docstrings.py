"""Turns docstrings, which are written for `help()`, into the Markdown of the reference."""

import re
from typing import Any

import griffe

ARGUMENT = re.compile(r"^(\w+(?:, \w+)*)  +(?=\S)", re.M)  # a name, and its meaning in a column
PAGE = re.compile(r"docs/([\w-]+\.md)")


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = re.sub(r"\n {8,}", " ", obj.docstring.value)
            text = ARGUMENT.sub(r"\n`\1`\n:   ", text)
            obj.docstring.value = PAGE.sub(r"[\g<0>](../\1)", text)
        elif obj.is_attribute and (comment := obj.source.partition("  # ")[2]):
            obj.docstring = griffe.Docstring(comment.splitlines()[0], parent=obj)
