"""Encoding takes time in proportion to the length. Work is counted, never timed."""

import re
import sys
from re import _parser

import pytest

from tablm.text.pre_tokenizers import PATTERNS
from tablm.text.words import compiled, outline
from tests.oracles.tokenizer_files import tokenizer
from tests.oracles.tokenizer_strings import strings

# A text of a given length is its start, its middle over and over, and its end.
SHAPES = [
    ("", "a", ""),
    ("", "A", ""),
    ("你", "A", "."),
    ("", "thequickbrownfox", ""),
    ("", "你好世界", ""),
    ("", "1234567", ""),
    ("", "=-", ""),
    ("e", "\u0301", ""),
    ("", " ", ""),
    ("", " ", "a"),
    ("\n", " \t", "1"),
    ("", "\n", "a"),
    ("", " \n", " a"),
    ("", "'", "s"),
    ("", "<|im_end|><turn|>a<s>", ""),
]


def growth(count_work, shape):
    """By what factor the work grows when the text is four times as long."""
    start, middle, end = shape
    short, long = (start + middle * (length // len(middle)) + end for length in (320, 1280))
    count_work(short)  # fills the caches
    return count_work(long) / count_work(short)


def lines_run(function, *arguments, **options):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments, **options)
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize("name", ["gemma-4", "llama-spm", "llama-bpe", "smollm"])
def test_lines_of_python_grow_linearly(name):
    def work(text):
        return lines_run(tokenizer(name).encode, text, special=True)

    for shape in SHAPES:
        assert growth(work, shape) < 5, shape


class Backtracker:
    """Matches as `re` does, trying the same things in the same order, and counts its steps."""

    def __init__(self, pattern):
        self.tree, self.steps = list(_parser.parse(pattern, re.ASCII)), 0

    def words(self, text):
        at = 0
        while at < len(text):
            if end := next(self._ends(self.tree, text, at), None):
                yield text[at:end]
            at = end or at + 1

    def _ends(self, items, text, at):
        self.steps += 1
        if not items:
            yield at
            return
        for end in self._item_ends(*items[0], text, at):
            yield from self._ends(items[1:], text, end)

    def _item_ends(self, operation, value, text, at):
        if operation is _parser.BRANCH:
            for branch in value[1]:
                yield from self._ends(list(branch), text, at)
        elif operation is _parser.SUBPATTERN and value[1] & re.IGNORECASE:
            yield from (at + n for n in self._ends(list(value[3]), text[at : at + 3].lower(), 0))
        elif operation is _parser.SUBPATTERN:
            yield from self._ends(list(value[3]), text, at)
        elif operation is _parser.ASSERT_NOT:
            start = at if value[0] > 0 else at - 1
            if start < 0 or next(self._ends(list(value[1]), text, start), None) is None:
                yield at
        elif operation is _parser.AT:  # only $
            if text[at:] in ("", "\n"):
                yield at
        elif operation is _parser.MAX_REPEAT and value[:2] == (0, 1):
            yield from self._ends(list(value[2]), text, at)
            yield at
        elif operation is _parser.MAX_REPEAT:
            least, most, (item,) = value
            end = at
            while end - at < most and self._accepts(*item, text[end : end + 1]):
                end += 1
            yield from range(end, at + least - 1, -1)
        elif self._accepts(operation, value, text[at : at + 1]):
            yield at + 1

    def _accepts(self, operation, value, character):
        self.steps += 1
        if not character:
            return False
        if operation is _parser.IN:
            negated = value[0][0] is _parser.NEGATE
            return negated != any(self._accepts(*item, character) for item in value[negated:])
        if operation is _parser.CATEGORY:
            return (character in " \t\n\r\f\v") == (value is _parser.CATEGORY_SPACE)
        low, high = {_parser.RANGE: value, _parser.LITERAL: (value, value)}[operation]
        return low <= ord(character) <= high


def regex_steps(pattern, view=outline):
    def count(text):
        backtracker = Backtracker(pattern)
        assert list(backtracker.words(view(text))) == re.findall(pattern, view(text), re.A)
        return backtracker.steps

    return count


@pytest.mark.parametrize("name", PATTERNS)
def test_backtracking_grows_linearly(name):
    for pattern in PATTERNS[name]:
        steps = regex_steps(compiled(pattern).pattern, outline if pattern.isascii() else str)
        for text in strings(30):
            steps(text)
        for shape in SHAPES:
            assert growth(steps, shape) < 5, shape


def test_the_count_exposes_a_quadratic_pattern():
    assert growth(regex_steps(r"[ ]*\n|[ a]"), ("", " ", "a")) > 10
