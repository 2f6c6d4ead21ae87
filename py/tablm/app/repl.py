"""The Python prompt. What the code prints reaches the page through the worker's own streams.

Pyodide's console completes names and shortens values. Input goes to the evaluator under it,
because the console takes a line at a time and cannot cancel what it runs.
"""

import ast
import asyncio
import codeop
import contextlib
import io
import itertools
import linecache
import sys
import textwrap
import tokenize
import traceback
import warnings
from pathlib import Path
from typing import Any

import tablm
from tablm.app.display import Display
from tablm.app.panel import Panel
from tablm.app.session import Session

LONGEST_REPR = 10_000
EXAMPLES = Path(tablm.__file__).with_name("web") / "examples"
OVERVIEW = """\
`await` works at this prompt, and these names are ready:

  tablm     the library: try help(tablm), help(tablm.load) or help(tablm.lab)
  model     the page's model; assign it, and the chat uses it
  run       the Train tab's run
  plot      plot(losses) or plot({"a": a, "b": b}, x=steps) draws lines
  heatmap   heatmap(values, rows, columns) draws an array with labels
  display   shows an array, a PNG's bytes or a figure of matplotlib as a picture

NumPy is installed. For more: import micropip; await micropip.install("NAME")
Tab completes a name, Ctrl+C stops a call, and Restart ends a loop that never awaits."""


class Help:
    """help() describes this prompt, and help(thing) that thing."""

    def __call__(self, *things: Any) -> None:
        import pydoc  # slow, and seldom needed

        for thing in things:
            pydoc.Helper(output=sys.stdout).help(thing)
        if not things:
            print(OVERVIEW)

    def __repr__(self) -> str:
        return "Type help() for this prompt, or help(thing) for that thing."


class ReplPanel(Panel):
    name = "repl"
    _numbers = itertools.count(1)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._display = Display(lambda output: self.emit("output", output))
        self._display.serve_matplotlib()
        session.namespace.update(
            help=Help(),
            plot=self._display.plot,
            display=self._display.display,
            heatmap=self._display.heatmap,
        )

    def examples(self) -> list[dict[str, str]]:
        """The first line of each file is its title, as a comment."""
        paths = sorted(EXAMPLES.glob("*.ipy"))  # no .py may have top-level await, in a wheel
        texts = (path.read_text("utf-8").partition("\n") for path in paths)
        return [{"title": first[2:], "source": rest.strip()} for first, _, rest in texts]

    def complete(self, line: str) -> dict[str, Any]:
        """The names that could end `line`, and how much of it they replace."""
        from pyodide.console import Console

        from tablm.app.import_names import complete_import

        try:
            with warnings.catch_warnings(action="ignore"):
                if found := complete_import(line):
                    return {"names": sorted(found[0]), "typed": found[1]}
                names, start = Console(self.session.namespace).complete(line)
        except (Exception, SystemExit):  # an attribute or an import may raise anything
            names, start = [], len(line)
        path, _, _ = line[start:].rpartition(".")
        known = len(path) + 1 if path else 0
        bare = {name[known:].rstrip("():\t ") for name in names}
        return {"names": sorted(bare - {""}), "typed": line[start + known :]}

    def needs_more(self, source: str) -> bool:
        """Whether Enter should start another line. As at Python's prompt, a blank ends a block."""
        source = dedent_code(source)
        compiler = codeop.CommandCompiler()
        compiler.compiler.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        try:
            with warnings.catch_warnings(action="ignore"):  # running it will show them
                if compiler(source, symbol="exec") is None:
                    return True
                statements = ast.parse(source).body
        except (SyntaxError, ValueError, OverflowError):
            return False
        last_line = source.rpartition("\n")[2]
        in_block = statements and any(hasattr(statements[-1], part) for part in ("body", "cases"))
        return bool(in_block and last_line.startswith((" ", "\t")))

    async def run(self, source: str) -> None:
        with self.job():
            source = dedent_code(source).strip()
            self.emit("input", source)
            filename = f"<input {next(self._numbers)}>"
            # Tracebacks and `inspect` look for source lines here.
            linecache.cache[filename] = len(source), None, source.splitlines(True), filename
            try:
                await self._evaluate(source, filename)
            except asyncio.CancelledError:
                self._print("note", "Stopped.")
            except BaseException as error:  # even SystemExit, which would end the interpreter
                vars(sys)["last_exc"] = error
                self._print("error", _describe(error, filename))
            finally:
                self.session.storage_changed()

    async def _evaluate(self, source: str, filename: str) -> None:
        from pyodide.code import eval_code_async
        from pyodide.console import repr_shorten

        try:
            value = await eval_code_async(
                source, self.session.namespace, filename=filename, dedent=False
            )
        finally:
            if (task := asyncio.current_task()) and task.cancelling():
                await asyncio.sleep(0)  # a cancel that found nothing awaited is raised here
        if value is not None:
            self.session.namespace["_"] = value
            if type(value).__module__ == "tablm.pictures.picture":  # which is imported late
                self._display.display(await value.thumbnail())
            if not self._display.show_if_rich(value):
                self._print("value", repr_shorten(value, limit=LONGEST_REPR))

    def _print(self, kind: str, text: str) -> None:
        self.emit("output", {"kind": kind, "text": text})


def dedent_code(source: str) -> str:
    """As `textwrap.dedent`, but the lines inside a string stay as they are."""
    lines, in_strings = source.split("\n"), set[int]()
    flat = io.StringIO("\n".join(line.lstrip() for line in lines))
    with contextlib.suppress(tokenize.TokenError, SyntaxError, ValueError):  # compiling reports it
        for token in tokenize.generate_tokens(flat.readline):
            in_strings.update(range(token.start[0], token.end[0]))
    places = [place for place in range(len(lines)) if place not in in_strings]
    code = textwrap.dedent("\n".join(lines[place] for place in places))
    for place, line in zip(places, code.split("\n"), strict=True):
        lines[place] = line
    return "\n".join(lines)


def _describe(error: BaseException, filename: str) -> str:
    """The traceback from the user's code down. tablm's own errors say enough without one."""
    if isinstance(error, tablm.Error):
        return f"{type(error).__name__}: {error}"
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != filename:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
