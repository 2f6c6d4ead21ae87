"""The options of a call that writes text, checked."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from tablm.arguments import check_callback, flag
from tablm.engine.sampling import Sampling, choose_seed
from tablm.errors import UsageError, check_range, shown
from tablm.generation.decoding import Processor
from tablm.text.schemas import Target, target_in
from tablm.text.schemas.targets import CONSTRAINTS
from tablm.text.stops import StopStrings

MOST_TOP = 1000  # likeliest tokens, that may be asked for at each place
MOST_CHOICES = 4096
BARRED = -1e30  # as a bias, in place of minus infinity


@dataclass(frozen=True)
class Request:
    sampling: Sampling
    seed: int
    max_tokens: int | None
    stop: StopStrings
    ignore_eos: bool
    target: Target | None
    processor: Processor | None
    logprobs: int | None
    logit_bias: dict[int, float]

    @classmethod
    def parse(
        cls,
        defaults: Sampling,
        /,
        *,
        max_tokens: int | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
        ignore_eos: bool = False,
        schema: object = None,
        regex: object = None,
        grammar: object = None,
        processor: Processor | None = None,
        logprobs: int | bool | None = None,
        logit_bias: Mapping[int, float] | None = None,
        **sampling: Any,
    ) -> Self:
        known = [each.name for each in fields(Sampling)]
        if "n" in sampling:
            raise UsageError("This is one reply. Only generate and chat_completion take n.")
        if unknown := sorted(sampling.keys() - known):
            others = "logit_bias", "seed", "stop", "ignore_eos", "processor", "logprobs", "edit"
            last = "draft", "draft_tokens", "images", "image_tokens"
            options = ", ".join(["max_tokens", *known, *others, *CONSTRAINTS, *last])
            raise UsageError(f"There is no option {unknown[0]!r}. The options are {options}.")
        if max_tokens is not None:
            check_range("max_tokens", max_tokens, 0, math.inf, whole=True)
        if not isinstance(defaults, Sampling):
            raise UsageError(f"model.sampling must be a tablm.Sampling, not {shown(defaults)}.")
        chosen = replace(defaults, **{k: v for k, v in sampling.items() if v is not None})
        stops, ignore_eos = StopStrings(stop), flag("ignore_eos", ignore_eos)
        target = target_in({"schema": schema, "regex": regex, "grammar": grammar})
        if target and (stops or ignore_eos):
            raise UsageError(
                "A schema, regex or grammar ends the reply itself: leave out stop and ignore_eos."
            )
        if processor is not None:
            check_callback("processor", processor, "tokens", "logits")
        logprobs = {True: 0, False: None}[logprobs] if isinstance(logprobs, bool) else logprobs
        if logprobs is not None:
            check_range("logprobs", logprobs, 0, MOST_TOP, whole=True)
        seed, bias = choose_seed(seed), _checked_bias(logit_bias)
        return cls(chosen, seed, max_tokens, stops, ignore_eos, target, processor, logprobs, bias)


def _checked_bias(bias: object) -> dict[int, float]:
    if not isinstance(bias, Mapping | None):
        raise UsageError(f"logit_bias must be a dict of token ids and numbers, not {shown(bias)}.")
    checked = {}
    for token, amount in (bias or {}).items():
        check_range("A token id in logit_bias", token, 0, math.inf, whole=True)
        if not (is_barred := isinstance(amount, float) and amount == -math.inf):
            check_range(f"The logit_bias of {token}", amount, BARRED, -BARRED)
        checked[int(token)] = BARRED if is_barred else float(amount)
    return checked


def each_choice(options: dict[str, Any], n: int) -> list[dict[str, Any]]:
    """The options of n replies to one prompt. The first is the one that the seed alone gives."""
    check_range("n", n, 1, MOST_CHOICES, whole=True)
    seed, options = choose_seed(options.get("seed")), reusable(options)
    return [options | {"seed": seed + at * 0x9E3779B97F4A7C15} for at in range(int(n))]


def reusable(options: dict[str, Any]) -> dict[str, Any]:
    """For several requests, of which only the first would get the stop strings of a generator."""
    stop = options.get("stop")
    return options | {"stop": list(stop)} if isinstance(stop, Iterator) else options
