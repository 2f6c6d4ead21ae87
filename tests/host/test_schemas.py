"""Any walk through a schema's masks gives a value that the `jsonschema` package accepts."""

import itertools
import json
import random
import weakref
from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

import jsonschema
import numpy as np
import pytest

import tablm
from tablm.text import tokenizer_from_gguf
from tablm.text.schemas import Guides, target_of
from tablm.text.schemas.automaton import START, Automaton
from tablm.text.schemas.checking import problem_with
from tests.host.test_tokenizer_work import lines_run
from tests.oracles import small_vocabularies
from tests.oracles.schema_cases import SCHEMAS, array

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
        allowed = np.flatnonzero(np.unpackbits(guide.mask(), bitorder="little")).tolist()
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
    automaton = Automaton(target_of(schema).rule())
    return automaton.accepts(automaton.walk(START, text.encode()))


@pytest.mark.parametrize(("low", "high"), [(0, 0), (-13, 207), (95, 1104), (-310, -9)])
def test_every_number_within_bounds_can_be_written_and_no_other(low, high):
    for kind, unit in ("integer", 1), ("number", 100):
        rule = target_of({"type": kind, "minimum": low / unit, "maximum": high / unit}).rule()
        automaton = Automaton(rule)
        for number in range(-400, 1200):
            text = f"{number / unit:.{2 if unit > 1 else 0}f}".encode()
            assert automaton.accepts(automaton.walk(START, text)) == (low <= number <= high), text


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
        Automaton(target_of(schema).rule()),
    )
    for text in map(nested, itertools.product("+-*", repeat=4)):
        state = automaton.walk(START, text.encode())
        assert automaton.accepts(state) == validator.is_valid(json.loads(text)), text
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


def test_a_warm_schema_computes_no_mask(guides):
    walk(guides, SCHEMAS[14], random.Random(1))
    misses = guides.mask.cache_info().misses
    walk(guides, json.loads(json.dumps(SCHEMAS[14])), random.Random(1))
    assert guides.mask.cache_info().misses == misses


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"a": {"pattern": "x"}}}, "keyword 'pattern' .at #/properties/a"),
        ({"oneOf": [{}]}, "'oneOf'"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"format": "date"}}}, "'format'"),
        ({"$ref": "other.json"}, "only within the schema"),
        ({"$ref": "#/nowhere"}, "nothing at"),
        ({"anyOf": [{}], "type": "null"}, "'anyOf' together"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "No value meets"),
        ({"$ref": "#"}, "No value meets"),
        ({"required": [1]}, r"required cannot be \[1\]"),
        ({"type": [[]], "enum": [1]}, "type cannot be"),
        ({"type": "text"}, "'text' is no type"),
        ({"maxItems": -1}, "maxItems cannot be -1"),
        ([], "at least one"),
        ('{"type": "null"}', "json.loads"),
        (set[int], "no schema for set"),
    ],
)
def test_a_refusal_names_its_cause(guides, schema, cause):
    with pytest.raises(tablm.Error, match=cause):
        guides.start(target_of(schema))
