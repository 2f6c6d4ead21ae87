"""The names that could end an import statement, which Python's own completer does not know."""

import importlib
import pkgutil
import re
import sys

_IMPORT = re.compile(
    r"""(?:^|[;:]) \s* (?:
        (?: from \s+ | import \s+ (?: [\w.\s]+ , \s* )* ) (?: (?P<package> [\w.]+ ) \. )?
        | from \s+ (?P<module> [\w.]+ ) \s+ import [\s(]+ (?: [\w\s]+ , \s* )*
    ) (?P<typed> \w* ) $""",
    re.VERBOSE,
)


def complete_import(line: str) -> tuple[set[str], str] | None:
    """The names, and the end of `line` that they replace. None unless `line` ends in an import."""
    if not (match := _IMPORT.search(line)):
        return None
    if parent := match["package"] or match["module"]:
        module = importlib.import_module(parent)
        names = {found.name for found in pkgutil.iter_modules(getattr(module, "__path__", []))}
        if match["module"]:
            names.update(dir(module))
    else:
        names = {found.name for found in pkgutil.iter_modules()} | {*sys.builtin_module_names}
    typed = match["typed"]
    public = (name for name in names if typed or not name.startswith("_"))
    return {name for name in public if name.startswith(typed)}, typed
