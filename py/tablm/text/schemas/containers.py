"""The grammars of the objects and of the arrays that meet several schemas at once."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tablm.text.schemas.checking import NONE_OF, UNLIKE, item_schemas, property_schemas, same
from tablm.text.schemas.dialects import Dialect
from tablm.text.schemas.grammar import Later, Repeat, Rule, choice, optional, sequence
from tablm.text.schemas.parts import Part

MOST_OVERLAPPING = 3  # patterns of keys, up to which a key may match several
MOST_UNIQUE = 256  # values to choose from


class Containers:
    """`rule` gives the grammar of the values that meet some parts, or None if there are none.
    `values` lists those, if the parts do. `allows` tells whether one value meets them.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        dialect: Dialect,
        rule: Callable[[Sequence[Part], Dialect], Rule | None],
        values: Callable[[Sequence[Part]], list[Any] | None],
        allows: Callable[[Any, Sequence[Part]], bool],
    ) -> None:
        self._parts, self._dialect = parts, dialect
        self._rule, self._values, self._allows = rule, values, allows

    def object(self) -> Rule | None:
        """Named keys come in the schema's order, and any others after them."""
        dialect, (least, most) = self._dialect, counts(self._parts, "Properties")
        required, names = keys_of(self._parts)
        other = self._other_member(names, needed=least > len(required))
        # From the end: what may follow once that many members have been written.
        top = min(len(names), max(least, most or 0, 1))
        rests = [self._others(other, count, least, most) for count in range(top + 1)]
        for name in reversed(names):
            member, skips = self._member(name), name not in required
            options: list[list[Rule | None]] = [[rest] * skips for rest in rests]
            for count, own in enumerate(options):
                if member and count != most and (rest := rests[min(count + 1, top)]):
                    own.append(sequence(*[dialect.comma] * bool(count), member, rest))
            rests = [choice(filter(None, own)) if any(own) else None for own in options]
        if not rests[0] and other and least > len(names) + 1:
            raise self._parts[0].refusal("minProperties", ": the model could repeat a key")
        return rests[0] and sequence(dialect.braces[0], rests[0], dialect.braces[1])

    def _member(self, name: str) -> Rule | None:
        found = (
            part.inner(path, schema)
            for part in self._parts
            for path, schema in property_schemas(part.schema, name).items()
        )
        value = self._allows(name, self._key_parts()) and self._rule([*found], self._dialect.inner)
        return self._dialect.member(name, value) if value else None

    def _key_parts(self) -> list[Part]:
        return [p.inner("propertyNames", p.schema.get("propertyNames", True)) for p in self._parts]

    def _other_member(self, names: list[str], *, needed: bool) -> Rule | None:
        """Keys of the model's own choosing come only where the schema describes some, or none."""
        first, schemas = self._parts[0], [part.schema for part in self._parts]
        patterns = list(dict.fromkeys(p for s in schemas for p in s.get("patternProperties", ())))
        described = any(s.get("additionalProperties") for s in schemas) and patterns
        sizes = range(1, len(patterns) + 1 if len(patterns) <= MOST_OVERLAPPING else 2)
        groups = [group for size in sizes for group in itertools.combinations(patterns, size)]
        members = []
        for group in groups + [()] * bool(needed or described or not (names or patterns)):
            value = self._rule([*self._pattern_parts(group)], self._dialect.inner)
            unlike = {UNLIKE: [each for each in patterns if each not in group], NONE_OF: names}
            own = [{"type": "string"} | unlike, *({"pattern": each} for each in group)]
            parts = [*(first.inner("patternProperties", each) for each in own), *self._key_parts()]
            if value and (key := self._rule(parts, self._dialect)):
                members.append(self._dialect.member(key, value))
        return choice(members) if members else None

    def _pattern_parts(self, group: Sequence[str]) -> Iterator[Part]:
        for part in self._parts:
            own = part.schema.get("patternProperties", {})
            yield from (part.inner(f"patternProperties/{p}", own[p]) for p in group if p in own)
            if own.keys().isdisjoint(group):
                others = part.schema.get("additionalProperties", True)
                yield part.inner("additionalProperties", others)

    def _others(self, member: Rule | None, count: int, least: int, most: int | None) -> Rule | None:
        """The model might repeat a key, so all of these together count as one."""
        if not member or count == most:
            return sequence() if count >= least else None
        comma, room = self._dialect.comma, most and most - count - 1
        some = sequence(*[comma] * bool(count), member, Repeat(sequence(comma, member), 0, room))
        return optional(some) if count >= least else some if count + 1 == least else None

    def array(self) -> Rule | None:
        least, most = counts(self._parts, "Items")
        named = max(len(item_schemas(part.schema)[0]) for part in self._parts)
        unique = next((part for part in self._parts if part.schema.get("uniqueItems")), None)
        if unique and (most is None or most > 1):
            values = None if named else self._values(self._item_parts(0))
            if values is None or len(values) > MOST_UNIQUE:
                raise unique.refusal("uniqueItems", f" but for an enum of up to {MOST_UNIQUE}")
            inside = self._unique(values, least, most)
        else:
            inside = self._items(named, least, most)
        return inside and sequence("[", inside, "]")

    def _item_parts(self, at: int) -> list[Part]:
        return [
            part.inner(f"prefixItems/{at}", heads[at]) if heads[at:] else part.inner("items", rest)
            for part in self._parts
            for heads, rest in [item_schemas(part.schema)]
        ]

    def _items(self, named: int, least: int, most: int | None) -> Rule | None:
        comma, count = self._dialect.comma, named + 1 if most is None else min(named + 1, most)
        rules = (self._rule(self._item_parts(at), self._dialect.inner) for at in range(count))
        heads, tail = [*filter(None, itertools.takewhile(bool, rules))], sequence()
        if len(heads) > named:
            rest = most and most - len(heads)
            tail = Repeat(sequence(comma, heads[-1]), max(0, least - len(heads)), rest)
        elif least > len(heads):
            return None
        for at, head in reversed(list(enumerate(heads))):
            tail = sequence(*[comma] * bool(at), head, tail)
            tail = tail if at < least else optional(tail)
        return tail

    def _unique(self, values: list[Any], least: int, most: int | None) -> Rule | None:
        distinct = [v for at, v in enumerate(values) if not any(same(v, u) for u in values[:at])]
        rules, comma = list(map(self._dialect.inner.literal, distinct)), self._dialect.comma

        @functools.cache
        def after(used: frozenset[Rule]) -> Rule:
            def options() -> Iterator[Rule]:
                yield from [sequence()] * (len(used) >= least)
                for rule in rules if len(used) != most else ():
                    if rule not in used:
                        yield sequence(*[comma] * bool(used), rule, after(used | {rule}))

            return Later(lambda: choice(options()))

        return after(frozenset()) if least <= len(rules) else None


def counts(parts: Sequence[Part], what: str) -> tuple[int, int | None]:
    """The least and the most Items, Properties or Length."""
    mosts = (part.schema[f"max{what}"] for part in parts if f"max{what}" in part.schema)
    return max(part.schema.get(f"min{what}", 0) for part in parts), min(mosts, default=None)


def keys_of(parts: Sequence[Part]) -> tuple[list[str], list[str]]:
    """The required keys of an object, and all that are named."""
    required = [name for part in parts for name in part.schema.get("required", ())]
    named = [name for part in parts for name in part.schema.get("properties", ())]
    return list(dict.fromkeys(required)), list(dict.fromkeys(named + required))
