"""Two things that WGSL lacks, so that a kernel can be written as WGSL and not as a template."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

CONSTANT = re.compile(r"\s*const (\w+) = (.+?);")
LOOP = re.compile(
    r"( *)for \(var (\w+) = (.+); \2 < (.+); \2(?:\+\+| \+= (.+?))\) \{(.*?)\}? // unroll"
)
DECLARATION = re.compile(r"^(?:fn|const|struct|alias) (\w+)", re.MULTILINE)


def unrolled(source: str) -> str:
    """With a copy of the body for each turn of every loop that is marked `// unroll`.

    An array stays in registers only if its indexes are constants, and not every compiler unrolls.
    The bounds must follow from earlier `const`s, and the body may not `break` or `continue`.
    """
    return "\n".join(_unrolled(source.split("\n"), {})) if "// unroll" in source else source


def _unrolled(source: Iterable[str], constants: dict[str, str]) -> Iterator[str]:
    lines = iter(source)
    for line in lines:
        if constant := CONSTANT.match(line):
            constants[constant[1]] = constant[2]
        if not (line.endswith("// unroll") and (loop := LOOP.fullmatch(line))):
            yield line
            continue
        indent, name, start, end, step, rest = loop.groups()
        body = [f"{indent} {rest}"] if rest else list(takewhile(f"{indent}}}".__ne__, lines))
        for turn in range(*(_value(each, constants) for each in (start, end, step or "1"))):
            yield f"{indent}{{"
            yield from _unrolled([f"{indent}  const {name} = {turn}u;", *body], dict(constants))
            yield f"{indent}}}"


def _value(expression: str, constants: dict[str, str]) -> int:
    """WGSL's arithmetic on whole numbers is nearly Python's."""
    python = re.sub(r"(?<=\d)u\b", "", expression).replace("/", "//")
    names = {*re.findall(r"\w+", python)} & constants.keys()
    return int(eval(python, {name: _value(constants[name], constants) for name in names}))


def instance(source: str, suffix: object, **functions: str) -> str:
    """A copy that can stand beside others, as of a generic function.

    What it declares gets the `suffix`, and it calls the given `functions` under their real names.
    """
    names = {name: f"{name}_{suffix}" for name in DECLARATION.findall(source)}
    pattern = "|".join(
        [*(rf"{name}\b" for name in names), *(rf"{name}(?=\()" for name in functions)]
    )
    real = names | functions
    return re.sub(rf"(?<![\w.])(?:{pattern})", lambda name: real[name[0]], source)
