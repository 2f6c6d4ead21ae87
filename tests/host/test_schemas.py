"""Any walk through a schema's masks gives a value that the `jsonschema` package accepts."""

import datetime
import decimal
import enum
import itertools
import json
import random
import uuid
import weakref
from dataclasses import dataclass, field
from typing import Annotated, Literal, NotRequired, TypedDict

import jsonschema
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tablm
from tablm.text import tokenizer_from_gguf
from tablm.text.schemas import Guides, target_of
from tablm.text.schemas.checking import problem_with
from tablm.text.schemas.formats import FORMATS
from tests.host import walks
from tests.host.mutations import seeded
from tests.host.test_tokenizer_work import lines_run
from tests.oracles import small_vocabularies
from tests.oracles.schema_cases import DIGIT, SCHEMAS, array, record

NULL = {"type": "null"}
UNBOUNDED = [
    {"type": "number"},
    {"type": "number", "minimum": -3.5},
    {"type": "integer", "maximum": -1e17},
    {"type": "object", "additionalProperties": {"type": "boolean"}},
    {"required": ["a"], "additionalProperties": {"type": "null"}},
    {"type": "array", "prefixItems": [{"const": 1}], "items": {"const": 2}, "minItems": 3},
    {},
]


@pytest.fixture(scope="module")
def guides():
    return Guides(tokenizer_from_gguf(small_vocabularies.gemma(640, eos=1)))


def walk(guides, schema, choices):
    target, tokens = target_of(schema), []
    guide = guides.start(target)
    while not tokens or tokens[-1] not in guides.tokenizer.stop_ids:
        allowed = np.flatnonzero(guide.allowed()).tolist()
        ends = [t for t in allowed if guides.tokenizer.token_bytes(t) in (b'"', b"]", b"}")]
        tokens.append(choices.choice(ends if ends and choices.random() < 0.3 else allowed))
        guide.take(tokens[-1])
    return target.parse(b"".join(map(guides.tokenizer.token_bytes, tokens[:-1])).decode())


@pytest.mark.parametrize("schema", SCHEMAS + UNBOUNDED, ids=json.dumps)
def test_random_walks_validate(guides, schema):
    validator, choices = jsonschema.Draft202012Validator(schema), random.Random(0)
    for _ in range(40):
        validator.validate(value := walk(guides, schema, choices))
        for other in SCHEMAS:  # the checker of tools' arguments agrees too
            valid = jsonschema.Draft202012Validator(other).is_valid(value)
            assert (problem_with(value, other) is None) == valid, (value, other)


def accepts(schema, text):
    return walks.accepts(walks.automaton_of(target_of(schema)), text)


@pytest.mark.parametrize(("low", "high"), [(0, 0), (-13, 207), (95, 1104), (-310, -9)])
def test_every_number_within_bounds_can_be_written_and_no_other(low, high):
    for kind, unit in ("integer", 1), ("number", 100):
        schema = {"type": kind, "minimum": low / unit, "maximum": high / unit}
        automaton = walks.automaton_of(target_of(schema))
        for number in range(-400, 1200):
            text = f"{number / unit:.{2 if unit > 1 else 0}f}"
            assert walks.accepts(automaton, text) == (low <= number <= high), text


def test_what_a_model_would_like_to_write_is_not_barred():
    for text in '{"b": 1}', '{"a":1,"b":2}', '{"a": 1, "b": 2, "c": 3}':
        assert accepts(SCHEMAS[15], text)
    assert accepts({}, '[{"é": "\\n\\u00e9 👩"}, -1.5e-3, null]')
    assert [accepts(array({}, 2), t) for t in ("[]", "[1, 2]", "[1,2,3]")] == [True, True, False]


def test_branches_that_differ_only_at_their_end_do_not_double_the_work_at_each_depth():
    def branch(value, sign):
        properties = {"left": value, "sign": {"const": sign}}
        return {"type": "object", "properties": properties, "required": ["left", "sign"]}

    plus, minus = {"$ref": "#/anyOf/0"}, {"$ref": "#/anyOf/1"}
    schema = {"anyOf": [branch({"$ref": "#"}, "+"), branch({"anyOf": [plus, NULL]}, "-")]}
    schema["anyOf"] += [branch({"anyOf": [minus, plus]}, "*"), NULL]

    def nested(signs):
        return '{"left":' * len(signs) + "null" + "".join(f',"sign":"{s}"}}' for s in signs)

    validator, automaton = (
        jsonschema.Draft202012Validator(schema),
        walks.automaton_of(target_of(schema)),
    )
    for text in map(nested, itertools.product("+-*", repeat=4)):
        assert walks.accepts(automaton, text) == validator.is_valid(json.loads(text)), text
    shallow, deep = (lines_run(accepts, schema, nested("+" * depth)) for depth in (3, 6))
    assert deep < 3 * shallow


class Note(TypedDict):
    mood: Literal["up", "down"]
    tag: NotRequired[tuple[bool, float]]


@dataclass
class Tree:
    note: Note | None
    branches: list["Tree"] = field(default_factory=list)


def test_types_and_choices_come_back_as_objects(guides):
    text = '{"note": null, "branches": [{"note": {"mood": "up", "tag": [true, 1]}}]}'
    assert accepts(Tree, text)
    assert not accepts(Tree, '{"branches": []}')
    assert target_of(Tree).parse(text) == Tree(None, [Tree({"mood": "up", "tag": (True, 1.0)})])
    choices = random.Random(0)
    assert {walk(guides, ["no", "not now", 3], choices) for _ in range(60)} == {"no", "not now", 3}


def test_guides_go_without_the_garbage_collector(guides):
    """They hold the tokenizer, which is 85 MB for Gemma."""
    dropped = Guides(guides.tokenizer)
    walk(dropped, NULL, random.Random(0))
    held, dropped = weakref.ref(dropped), None
    assert held() is None


def test_a_warm_schema_explores_nothing(guides):
    walk(guides, SCHEMAS[14], random.Random(1))
    automaton = guides.start(target_of(SCHEMAS[14])).automaton
    explored = len(automaton.changes)
    walk(guides, json.loads(json.dumps(SCHEMAS[14])), random.Random(2))
    assert guides.start(target_of(SCHEMAS[14])).automaton is automaton
    assert len(automaton.changes) == explored


def test_a_length_takes_no_states(guides):
    short, long = ({"type": "string", "minLength": n, "maxLength": 2 * n} for n in (3, 3000))
    counts = [len(guides.start(target_of(each)).automaton) for each in (short, long)]
    assert counts[0] == counts[1] < 50
    automaton = walks.automaton_of(target_of(long))
    lengths = [n for n in (2999, 3000, 6000, 6001) if walks.accepts(automaton, f'"{"é" * n}"')]
    assert lengths == [3000, 6000]


def test_long_lists_of_choices_and_huge_bounds(guides):
    words = [f"w{n}" for n in range(20_000)]
    assert accepts(words, "w19999") and accepts({"enum": words}, '"w7"')
    widest = {"type": "number", "minimum": -1.7e308, "maximum": 1.7e308}
    assert len(guides.start(target_of(widest)).automaton) < 400


def test_forced_tokens_spell_what_must_come_and_leave_the_last(guides):
    guide = guides.start(target_of({"required": ["a long name"], "additionalProperties": NULL}))
    text = b"".join(map(guides.tokenizer.token_bytes, guide.forced()))
    assert text.startswith(b'{"a long') and b'{"a long name"'.startswith(text)
    assert guides.start(target_of(["yes", "no"])).forced() == []


KEYS, COUNTS = st.sampled_from(["a", "b", "ab", "x1"]), st.integers(0, 3)
PATTERNS = st.sampled_from(["^a", "b$", "^[ab]+$", r"\d", "^(ab)*$", r"^\W?$", "^(?!a).", "é|x"])
NUMBERS = st.sampled_from([-7, -1.5, 0, 0.3, 1, 2, 12, 100])
VALUES = st.sampled_from([None, True, 0, 1, 2.5, "", "a", "ab", [], [1], {}, {"a": 1}])
KINDS = st.sampled_from(["object", "array", "string", "number", "integer", "boolean", "null"])
SIMPLE = {
    "type": KINDS | st.lists(KINDS, min_size=1, max_size=2, unique=True),
    "enum": st.lists(VALUES, min_size=1, max_size=4),
    "const": VALUES,
    "pattern": PATTERNS,
    "multipleOf": st.sampled_from([2, 3, 50, 0.25, 0.1]),
    "required": st.lists(KEYS, max_size=2, unique=True),
    "uniqueItems": st.booleans(),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), NUMBERS),
    **{end + what: COUNTS for end in ("min", "max") for what in ("Length", "Items", "Properties")},
}


def with_some(keywords):
    chosen = st.lists(st.sampled_from(sorted(keywords)), max_size=3, unique=True)
    return chosen.flatmap(lambda keys: st.fixed_dictionaries({key: keywords[key] for key in keys}))


def around(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    single = "items", "additionalProperties", "propertyNames", "not", "if", "then", "else"
    return with_some(
        {"type": KINDS, "required": SIMPLE["required"], "minProperties": COUNTS, "maxItems": COUNTS}
        | dict.fromkeys(single, inner | st.booleans())
        | dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), several)
        | dict.fromkeys(
            ("properties", "dependentSchemas"), st.dictionaries(KEYS, inner, max_size=3)
        )
        | {"patternProperties": st.dictionaries(PATTERNS, inner, max_size=2)}
    )


def checked_texts(schema, count, **options):
    automaton, choices = walks.automaton_of(target_of(schema)), random.Random(0)
    texts = list(filter(None, (walks.random_text(automaton, choices, 300) for _ in range(count))))
    for text in texts:
        jsonschema.Draft202012Validator(schema, **options).validate(json.loads(text))
    return texts


def test_generated_schemas_give_only_valid_values():
    followed = []

    @settings(seeded, max_examples=400)
    @given(st.recursive(with_some(SIMPLE), around, max_leaves=6), VALUES)
    def try_one(schema, value):
        valid = jsonschema.Draft202012Validator(schema).is_valid(value)
        assert (problem_with(value, schema) is None) == valid
        try:
            followed.append(bool(checked_texts(schema, 8)))
        except tablm.Error:
            followed.append(False)

    try_one()
    assert sum(followed) > 0.75 * len(followed)


CAT, DOG = (record(kind={"const": kind}, age=DIGIT) for kind in ("cat", "dog"))


@pytest.mark.parametrize(
    ("schema", "texts"),
    [
        ({"oneOf": [CAT, DOG]}, ['{"kind":"cat","age":1}', '{"kind":"dog","age":9}']),
        ({"oneOf": [record(a=DIGIT), record(b=DIGIT)]}, ['{"a":1}', '{"b":1}']),
        ({"oneOf": [{"type": "number"}, DIGIT, NULL]}, ["1.5", "null"]),
        ({"allOf": [record(a=DIGIT), record(b=NULL)], "x-vendor": [1]}, ['{"a":1,"b":null}']),
        ({"$ref": "#/$defs/a", "maximum": 3, "$defs": {"a": DIGIT}}, ["0", "3"]),
        ({"type": "integer", "multipleOf": 7}, ["-14", "0", "700007"]),
        ({"type": "integer", "multipleOf": 1000, "minimum": 1}, ["1000", "123000"]),
        ({"multipleOf": 0.01, "minimum": 0, "maximum": 9}, ["0.05", "2", "8.5"]),
        ({"multipleOf": 0.25}, ["1234.75", "-0.5", "3"]),
        ({"pattern": "a.c", "maxLength": 5}, ['"xa\\"cy"', '"aéc"']),
        ({"pattern": "^(ab)+$", "minLength": 3, "maxLength": 5}, ['"abab"']),
        ({"patternProperties": {"^n_": DIGIT, "_s$": {"type": "string"}}}, ['{"n_a":1,"b_s":""}']),
        ({"type": "object", "propertyNames": {"enum": ["a", "b"]}}, ['{"b":1,"a":[]}']),
        ({"items": {"enum": [1, 2, 3]}, "uniqueItems": True}, ["[3,1,2]", "[]"]),
        ({"type": "integer", "format": "int32", "nullable": True}, ["5"]),
    ],
    ids=json.dumps,
)
def test_what_is_valid_can_be_written(schema, texts):
    assert [text for text in texts if not accepts(schema, text)] == []
    assert checked_texts(schema, 30)


READERS = {  # `jsonschema` checks these only with further packages
    "date-time": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    "duration": pydantic.TypeAdapter(datetime.timedelta).validate_python,
    "uri": pydantic.HttpUrl,
    "uuid4": pydantic.TypeAdapter(pydantic.UUID4).validate_python,
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    texts = checked_texts({"format": name}, 60, format_checker=checker)
    assert len(set(texts)) > 10
    for text in texts if name in READERS else ():
        READERS[name](json.loads(text))


def test_every_day_of_the_calendar_and_no_other():
    automaton = walks.automaton_of(target_of(datetime.date))
    for year, count in (1900, 365), (2000, 366), (2023, 365), (2024, 366):
        days = itertools.product(range(14), range(33))
        assert sum(walks.accepts(automaton, f'"{year}-{m:02}-{d:02}"') for m, d in days) == count


class Size(enum.Enum):
    SMALL, LARGE = "s", "l"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9, multiple_of=3)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    pack: list["Dog"] = pydantic.Field(max_length=1)


class Order(pydantic.BaseModel):
    id: uuid.UUID
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    code: str = pydantic.Field(pattern=r"^[A-Z]{2}\d+$", max_length=5, alias="Code")
    price: decimal.Decimal
    day: datetime.date | None = None
    site: pydantic.HttpUrl
    sizes: set[Size]
    tags: frozenset[str]
    counts: dict[Size, pydantic.PositiveInt]


@dataclass
class Visit:
    when: datetime.datetime | datetime.date
    who: set[uuid.UUID]
    cats: list[Cat]


@pytest.mark.parametrize("kind", [Order, Dog, Visit])
def test_pydantic_models_dates_and_sets_come_back_as_objects(kind):
    target, choices = target_of(kind), random.Random(0)
    automaton = walks.automaton_of(target)
    for text in (walks.random_text(automaton, choices) for _ in range(40)):
        value, theirs = target.parse(text), pydantic.TypeAdapter(kind).validate_json(text)
        assert isinstance(value, kind)
        assert (
            (value.who, value.cats) == (theirs.who, theirs.cats)
            if kind is Visit
            else value == theirs
        )


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"a": {"contains": {}}}}, "keyword 'contains' .at #/properties/a"),
        ({"items": {"pattern": r"(a)\1"}}, "pattern .* .at #/items.: it has a back reference"),
        ({"pattern": r"\p{L}"}, "pattern .* bad escape"),
        ({"items": {"type": "string"}, "uniqueItems": True}, "uniqueItems"),
        ({"multipleOf": 0.01}, "multipleOf .* Give bounds"),
        ({"type": "object", "minProperties": 2}, "minProperties"),
        ({"oneOf": [NULL, NULL]}, "No value meets"),
        ({"required": ["a"], "properties": {"a": {"$ref": "#"}}}, "No value meets"),
        (
            {"allOf": [{"anyOf": [{"maxLength": n}, {"minLength": 0}]} for n in range(30)]},
            "too large",
        ),
        ({"$ref": "other.json"}, "only within the schema"),
        ({"$ref": "#/nowhere"}, "nothing at"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "No value meets"),
        ({"$ref": "#"}, "No value meets"),
        ({"required": [1]}, r"required cannot be \[1\]"),
        ({"type": [[]], "enum": [1]}, "type cannot be"),
        ({"type": "text"}, "type cannot be 'text'"),
        ({"maxItems": -1}, "maxItems cannot be -1"),
        ([], "at least one"),
        ('{"type": "null"}', "json.loads"),
        (set[list[int]], "that a set can hold"),
        (complex, "no schema for"),
    ],
)
def test_a_refusal_names_its_cause(guides, schema, cause):
    with pytest.raises(tablm.Error, match=cause):
        guides.start(target_of(schema))
