"""`regex=` against Python's `re`, and `grammar=` against the same languages said otherwise."""

import itertools
import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tablm
from tablm.text.schemas import target_in
from tests.host import walks
from tests.host.mutations import seeded
from tests.host.test_tokenizer_work import lines_run

ATOMS = st.sampled_from(
    ["a", "b", "é", "1", " ", ".", "[^a]", "[b-я]", r"\d", r"\D", r"\S", r"[^\w ]", "(?i:B)", "😀"]
)
REPEATS = st.sampled_from(["*", "+", "?", "{2}", "{1,3}", "*?"])
PLAIN = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("(?:{}){}".format, inner, REPEATS)
    ),
    max_leaves=6,
)
PATTERNS = st.builds(
    str.format, st.sampled_from(["{}", "^{}$", "(?={}){}", "(?!{}$){}", "({}$|^{})"]), PLAIN, PLAIN
)
SHORT = ["".join(each) for n in range(4) for each in itertools.product("abB1 !", repeat=n)]


def automaton_of(**constraint):
    return walks.automaton_of(target_in(constraint))


@settings(seeded, max_examples=150)
@given(PATTERNS)
def test_a_regex_allows_what_re_matches(pattern):
    matched = [text for text in SHORT if re.fullmatch(pattern, text)]
    try:
        automaton, choices = automaton_of(regex=pattern), random.Random(0)
    except tablm.UsageError as refusal:
        assert "no text matches" in str(refusal) and not matched
        return
    assert [text for text in SHORT if walks.accepts(automaton, text)] == matched
    for text in (walks.random_text(automaton, choices) for _ in range(8)):
        assert re.fullmatch(pattern, text), text


def test_each_length_of_utf8_has_its_exact_borders():
    borders = [0x7F, 0x80, 0x7FF, 0x800, 0xFFF, 0x1000, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF]
    codes = sorted({*borders, 0x41, 0x123, 0x4567, 0x4580, 0x2ABCD})
    for low, high in itertools.combinations(codes, 2):
        automaton = automaton_of(regex=f"[{chr(low)}-{chr(high)}]")
        allowed = [code for code in codes if walks.accepts(automaton, chr(code))]
        assert allowed == [code for code in codes if low <= code <= high]


def test_a_compiled_pattern_keeps_its_flags():
    assert walks.accepts(automaton_of(regex=re.compile("a b", re.IGNORECASE | re.VERBOSE)), "Ab")


LISTS = r"""
# Lists of numbers and words.
root  ::= list
list  ::= "[" ( item ("," " "? item)* )? "]"   # a "comment"
item  ::= list | "-"? [1-9] [0-9]{0, 2}
        | word-in-quotes
word-in-quotes ::=
    "\"" ([^"\\\x00-\x1F] | "\\n" | "\u00e9#")* "\""
"""


@pytest.mark.parametrize("source", [LISTS, "\ufeff" + LISTS.replace("\n", "\r\n")])
def test_a_grammar_that_contains_itself(source):
    automaton, choices = automaton_of(grammar=source), random.Random(0)
    for text in (walks.random_text(automaton, choices) for _ in range(50)):
        assert isinstance(json.loads(text), list)
    assert walks.accepts(automaton, '[[[-120, []],"a\\n]é#"]]')
    assert not any(walks.accepts(automaton, text) for text in ("[[1]", "[1234]", "[1,]", "1"))


def test_a_grammars_dead_ends_are_never_entered():
    automaton = automaton_of(grammar='root ::= "a" | "b" never | "c" never*\nnever ::= "x" never')
    choices = random.Random(0)
    assert {walks.random_text(automaton, choices) for _ in range(30)} == {"a", "c"}


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        ({"regex": "a("}, "no regular expression"),
        ({"regex": r"\bx"}, "word boundary"),
        ({"regex": "(?<=a)b"}, "lookbehind"),
        ({"regex": "(a$)+"}, "repeats an anchor"),
        ({"regex": "a$b"}, "no text matches"),
        ({"regex": b"a"}, "must be a str"),
        ({"regex": "a", "schema": int}, "only one of schema and regex"),
        ({"grammar": 'start ::= "a"'}, "no rule 'root'"),
        ({"grammar": "root ::= other"}, "no rule 'other'"),
        ({"grammar": 'root ::= "a"\nroot ::= "b"'}, "'root' twice"),
        ({"grammar": '\nroot ::= "a'}, "line 2"),
        ({"grammar": 'root ::= ("a"'}, "'root' is malformed"),
        ({"grammar": 'root ::= "a"*?'}, "repeats a repeat"),
        ({"grammar": 'root ::= "a" root'}, "never end"),
        ({"grammar": 'root ::= root "+" "a" | "a"'}, "'root' starts with itself"),
        ({"grammar": 'root ::= "(" a\na ::= "x"? b "y" | "z"\nb ::= a*'}, "'a' starts with itself"),
    ],
)
def test_a_refusal_names_its_cause(constraint, cause):
    with pytest.raises(tablm.Error, match=cause):
        automaton_of(**constraint)


@pytest.mark.parametrize(
    "constraint",
    [
        {"regex": "a" * 10_001},
        {"regex": "[ab]*a[ab]{40}"},
        {"regex": "((a{1,999}){999}){999}"},
        {"regex": "".join(f"[^{chr(0x400 + n)}]?" for n in range(300))},
        {"grammar": 'root ::= "a"' + ' "a"' * 30_000},
        {"grammar": 'root ::= "a"{99999}'},
        {"grammar": 'root ::= (("a"?){999}){999}'},
    ],
    ids=lambda constraint: str(constraint)[:40],
)
def test_what_is_too_large_is_refused_after_bounded_work(constraint):
    def refuse():
        with pytest.raises(tablm.UnsupportedError, match=r"too large|too many|at most|over"):
            automaton_of(**constraint)

    assert lines_run(refuse) < 5_000_000
