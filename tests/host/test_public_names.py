"""A program written against a release keeps working: no public name or parameter goes away.

After adding some, record them: `python -m tests.host.test_public_names`.
"""

import dataclasses
import inspect
from pathlib import Path

import tablm
import tablm.nn

RECORD = Path(__file__).parents[1] / "stored" / "public-names.txt"


def facts_of(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield f"{name} is {'async' if inspect.iscoroutinefunction(thing) else 'plain'}"
        for place, each in enumerate(inspect.signature(thing).parameters.values()):
            by_place = f" at {place}" if each.kind < each.VAR_POSITIONAL else ""
            default = "" if each.default in (each.empty, ...) else f"={each.default!r}"
            yield from [f"{name}({each.name}{default}){by_place}"] * (each.name != "self")
    elif inspect.isclass(thing):
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        yield from (f"{name}.{field.name}" for field in fields if field.name[0] != "_")
        for owner in thing.__mro__:
            for key, member in vars(owner).items() if "tablm" in owner.__module__ else ():
                if key[0] != "_":
                    yield from facts_of(f"{name}.{key}", member)


def facts():
    found = set()
    for module in tablm, tablm.lab, tablm.training, tablm.nn, tablm.ops:
        for name in module.__all__:
            if module is tablm or name not in tablm.__all__:
                found.update(facts_of(f"{module.__name__}.{name}", getattr(module, name)))
    return found


def test_what_was_public_still_is():
    recorded = set(RECORD.read_text().splitlines())
    assert sorted(recorded - facts()) == []
    assert sorted(facts() - recorded) == [], "record the new names"


def test_every_error_is_public():
    errors = {name for name in vars(tablm.errors) if name.endswith("Error")}
    assert errors - set(tablm.__all__) == set()


if __name__ == "__main__":
    earlier = RECORD.read_text().splitlines() if RECORD.exists() else ()
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(facts().union(earlier))))
