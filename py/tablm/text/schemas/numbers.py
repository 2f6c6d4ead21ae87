"""The grammar of the JSON numbers within bounds."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from tablm.errors import UnsupportedError
from tablm.text.schemas import grammar, regular
from tablm.text.schemas.checking import bounds_of, is_multiple
from tablm.text.schemas.grammar import Repeat, Rule, between, choice, one_of, optional, sequence
from tablm.text.schemas.patterns import term_of
from tablm.text.schemas.regular import Term
from tablm.text.schemas.strings import text_rule

FRACTION = "\0fraction"  # a keyword of tablm's own: the number must not be whole
MOST_LISTED = 5000  # multiples that are tried one by one
MOST_DIGITS = 15  # where nothing bounds it. A float holds that many exactly
MOST_DECIMALS = 6  # of a bounded number

DIGIT = between(0x30, 0x39)
_WHOLE = sequence(
    optional("-"), choice(["0", sequence(between(0x31, 0x39), Repeat(DIGIT, 0, MOST_DIGITS - 1))])
)
_ANY = sequence(
    _WHOLE,
    optional(".", Repeat(DIGIT, 1, MOST_DIGITS)),
    optional(one_of("eE"), optional(one_of("+-")), Repeat(DIGIT, 1, 2)),
)


def number_rule(schemas: Sequence[Mapping[str, Any]], *, whole: bool) -> Rule | None:
    """None if no number meets them all."""
    bounds = [(key, Fraction(str(bound))) for each in schemas for key, bound in bounds_of(each)]
    steps = [each["multipleOf"] for each in schemas if "multipleOf" in each]
    fraction = any(FRACTION in each for each in schemas)
    if not bounds and not steps and not fraction:
        return _WHOLE if whole else _ANY
    options = [
        _with_decimals(bounds, steps, decimals, fraction)
        for decimals in range(fraction, 1 if whole else MOST_DECIMALS + 1)
    ]
    return choice(filter(None, options)) if any(options) else None


def _with_decimals(
    bounds: list[tuple[str, Fraction]], steps: list[float], decimals: int, fraction: bool
) -> Rule | None:
    unit, exact_steps = 10**decimals, [Fraction(str(step)) for step in steps]
    if decimals > 1 and any((step * unit / 10).denominator == 1 for step in exact_steps):
        return None  # its last digit could only be 0
    low, high = _limits(bounds, unit, MOST_DIGITS - 3 * bool(steps))
    factor = math.lcm(*((step * unit).numerator for step in exact_steps))
    multiples = range(-(-low // factor) * factor, high + 1, factor)
    if steps and not multiples[MOST_LISTED:]:
        texts = (
            "-" * (n < 0) + _spelled(abs(n), decimals) for n in multiples if n % 10 >= fraction
        )
        kept = [text for text in texts if all(is_multiple(json.loads(text), s) for s in steps)]
        return choice(kept) if kept else None
    if any(step != Fraction(rounded) for step, rounded in zip(exact_steps, steps, strict=True)):
        raise UnsupportedError(
            "validators divide in floating point, and disagree on such multiples. Give bounds that "
            f"leave at most {MOST_LISTED:,} of them"
        )
    options = _spans(max(low, 0), high, decimals)
    options += [sequence("-", rule) for rule in _spans(max(-high, 1), -low, decimals)]
    if not options or (factor == 1 and not fraction):
        return choice(options) if options else None
    # Its factors of ten show in the last digits, and need no remainders.
    zeros = len(str(factor)) - len(str(factor).rstrip("0"))
    ending = term_of(rf"(\.?0){{{zeros}}}", search=False)
    ends = [
        regular.then(regular.multiple(factor // 10**zeros), ending),
        term_of("[0.]+", search=False),
    ]
    terms = [_term(choice(options)), regular.either(ends)]
    terms += [term_of("[1-9]$", search=True)] * fraction
    return text_rule(regular.both(terms), grammar.characters)


def _term(rule: Rule) -> Term:
    match rule:
        case grammar.Byte(allowed):
            codes = (code for code in range(0x80) if allowed >> code & 1)
            return regular.character(regular.union((code, code + 1) for code in codes))
        case grammar.Choice(options):
            return regular.either(map(_term, options))
    assert isinstance(rule, grammar.Sequence)
    return functools.reduce(regular.then, map(_term, rule.parts), regular.EMPTY)


def _limits(bounds: list[tuple[str, Fraction]], unit: int, digits: int) -> tuple[int, int]:
    """The least and the most, in steps of 1 / unit."""
    lows = [math.ceil(bound * unit) for key, bound in bounds if key == "minimum"]
    lows += [math.floor(bound * unit) + 1 for key, bound in bounds if key == "exclusiveMinimum"]
    highs = [math.floor(bound * unit) for key, bound in bounds if key == "maximum"]
    highs += [math.ceil(bound * unit) - 1 for key, bound in bounds if key == "exclusiveMaximum"]
    far = 10**digits - 1
    if unit > 1:  # with more digits, a float might round it past a bound
        lows, highs = [*lows, -far], [*highs, far]
    low = max(lows, default=min([-far, *highs]))
    high, huge = min(highs, default=max(far, low)), 10**20  # such bounds only mean "any float"
    return max(low, min(high, -huge)), min(high, max(low, huge))


def _spelled(number: int, decimals: int) -> str:
    digits = str(number).zfill(decimals + 1)
    return f"{digits[:-decimals]}.{digits[-decimals:]}" if decimals else digits


def _spans(low: int, high: int, decimals: int) -> list[Rule]:
    """A rule for each length that the numbers from low to high have, neither being negative."""
    rules = []
    while low <= high:
        end = min(high, 10 ** max(len(str(low)), decimals + 1) - 1)
        rules.append(_digits_between(_spelled(low, decimals), _spelled(end, decimals)))
        low = end + 1
    return rules


def _digits_between(low: str, high: str) -> Rule:
    if low == high:
        return sequence(low)
    if low[0] == high[0]:
        return sequence(low[0], _digits_between(low[1:], high[1:]))
    zeros, nines = ("".join(c if c == "." else d for c in low[1:]) for d in "09")
    first, last = ord(low[0]) + (low[1:] != zeros), ord(high[0]) - (high[1:] != nines)
    free = [c if c == "." else DIGIT for c in zeros]
    options = [sequence(between(first, last), *free)] * (first <= last)
    if low[1:] != zeros:
        options.append(sequence(low[0], _digits_between(low[1:], nines)))
    if high[1:] != nines:
        options.append(sequence(high[0], _digits_between(zeros, high[1:])))
    return choice(options)
