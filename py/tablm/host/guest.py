"""The half of `tablm run` that runs in the browser."""

import ast
import contextlib
import gc
import importlib
import inspect
import io
import json
import os
import sys
import traceback
import types
from pathlib import Path
from urllib.parse import quote

from tablm import browser, gpu
from tablm.errors import Error

HOME = Path.cwd()  # where a script starts


async def answer(line: str) -> str | None:
    """Carry out one `Session.call` or `Session.tell`."""
    call = json.loads(line)
    module, name = call["function"].split(":")
    function = getattr(importlib.import_module(module), name)
    result = await function(*call["arguments"])
    return None if call.get("unanswered") else json.dumps(result)


async def restrict_gpu(without: list[str], default_limits: bool) -> None:
    gpu.configure(without=without, default_limits=default_limits)


async def describe_gpu() -> str:
    try:
        return (await gpu.device()).description
    except Error as error:  # A script that needs the GPU meets this error again.
        return f"none ({error})"


async def write_files(folder: str, sources: dict[str, str]) -> None:
    """Put modules in `folder`, and let `import` find them."""
    for name, source in sources.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, "utf-8", "surrogateescape")
    sys.path.insert(0, folder)


async def show_files(names: list[str]) -> None:
    """Under files/ in the working folder. Each is fetched in parts, when it is read."""
    system = importlib.import_module("pyodide_js").FS
    for path in (Path("files", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        url = quote(path.as_posix(), errors="surrogateescape")
        system.createLazyFile(str(path.parent.absolute()), path.name, url, True, False)
    for folder, _, _ in os.walk("files"):  # so that nothing is written where it would be lost
        Path(folder).chmod(0o555)


async def save_written() -> bool:
    """Hand the host all else in that folder, and say whether it took everything."""
    gc.collect()  # which closes the files that the script has let go of
    # Not isinstance: that asks for `__class__`, which a part of NumPy's npz reader refuses.
    for file in (each for each in gc.get_objects() if issubclass(type(each), io.IOBase)):
        with contextlib.suppress(ValueError, OSError):  # as Python does at its exit
            file.flush()
    all_saved = True
    for folder, folders, names in os.walk(HOME):
        folders[:] = [
            name for name in folders if name[0] != "." and Path(folder, name) != HOME / "files"
        ]
        for path in (Path(folder, name) for name in names):
            name, blob = path.relative_to(HOME).as_posix(), browser.blob([path.read_bytes()])
            try:
                await browser.scope().tablmDownload(name, blob)
            except browser.js_error() as error:
                print(f"tablm: could not save {name!r}: {error}", file=sys.stderr)
                all_saved = False
    return all_saved


async def run_script(path: str, argv: list[str]) -> int:
    """Run a file as `python` would, but with top-level await. Gives the exit status."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path
    sys.argv = argv
    try:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code = compile(Path(path).read_bytes(), path, "exec", flags)
        running = eval(code, vars(main))
        if code.co_flags & inspect.CO_COROUTINE:
            await running
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        below_here = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, below_here)
        return 1
    return 0
