"""The grammar of a chat's whole reply: its thinking, and then its answer or its tool calls."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from tablm.errors import UnsupportedError
from tablm.text import channels
from tablm.text.calls import CALLS
from tablm.text.replies import THINKING
from tablm.text.schemas.compiling import compile_schema
from tablm.text.schemas.dialects import JSON, Dialect, Gemma, Keywords, Xml
from tablm.text.schemas.grammar import Repeat, Rule, choice, one_of, optional, sequence
from tablm.text.schemas.symbols import anything, marked
from tablm.text.schemas.targets import Target, as_json

_NO_ARGUMENTS = {"additionalProperties": False}


def after_thinking(
    target: Target, markers: Collection[str], opened: str | None, *, may_think: bool, may_call: bool
) -> Target:
    """The target is for the answer alone. `opened` is the marker that the prompt has left open."""

    def rule() -> Rule:
        openers = [each for each in CALLS if each in markers and may_call]
        calls = (sequence(marked(each, markers), anything()) for each in openers)
        answer = choice([target.rule(), *calls])

        def thinking(opener: str) -> Rule:
            closer = THINKING[opener]
            return sequence(anything(but=closer), optional(marked(closer, markers), answer))

        if opened:
            return thinking(opened)
        pairs = [a for a, b in THINKING.items() if a in markers and b in markers and may_think]
        return choice([answer, *(sequence(marked(a, markers), thinking(a)) for a in pairs)])

    return target._replace(key=f"{opened} {may_think} {may_call} {target.key}", rule=rule)


def in_channels(
    target: Target, markers: Collection[str], *, is_answer: bool, may_call: bool
) -> Target:
    """For gpt-oss, which may always think first. Unless it `is_answer`, the target is a call."""

    def rule() -> Rule:
        thought = marked(channels.THINKS, markers), anything(but=channels.END)
        answer = sequence(marked(channels.ANSWERS if is_answer else "", markers), target.rule())
        call = sequence(marked(channels.CALLS_TOOL, markers), anything(but=channels.END))
        thinking = optional(*thought, marked(channels.NEXT, markers))
        return sequence(thinking, choice([answer, call] if may_call else [answer]))

    return target._replace(key=f"channels {is_answer} {may_call} {target.key}", rule=rule)


def calls_of(
    schemas: Mapping[str, Any], markers: Collection[str], sample: str, *, several: bool
) -> Target:
    """Calls of these tools, in the syntax of the `sample`: a rendered call of a tool "probe"."""
    dialect: Dialect = JSON
    if "<|tool_call>call:probe{" in sample:
        form, dialect = ("<|tool_call>call:%s", "<tool_call|>", ""), Gemma(markers)
    elif "to=functions.probe" in sample:
        header = f"{channels.CALLS_TOOL}%s {channels.CONSTRAIN}json{channels.MESSAGE}"
        form, several = (header, "", ""), False
    elif "<function=probe>" in sample:
        form, dialect = ("<tool_call>\n<function=%s>\n", "</function>\n</tool_call>", "\n"), Xml()
    elif '<tool_call>\n{"name": "probe"' in sample:
        form = '<tool_call>\n{"name": "%s", "arguments": ', "}\n</tool_call>", "\n"
    elif '{"name": "probe", "parameters"' in sample:
        form, several = ('{"name": "%s", "parameters": ', "}", ""), False
    elif "<|tool_call_start|>[probe(" in sample:
        form, dialect = ("<|tool_call_start|>[%s", "]<|tool_call_end|>", ""), Keywords()
    elif named := re.search(r"\[TOOL_CALLS\]probe(\[CALL_ID\]\w+)?\[ARGS\]", sample):
        form = named[0].replace("probe", "%s"), "", ""
    elif listed := re.search(r'(\[TOOL_CALLS\] ?|<\|tool_call\|>)\[\{"name": "probe"', sample):
        closer = "<|/tool_call|>" if "<|/tool_call|>" in sample else ""
        form, several = (listed[1] + '[{"name": "%s", "arguments": ', "}]" + closer, ""), False
    else:
        raise UnsupportedError(
            "tool_choice needs a template that writes calls as Gemma 4, Qwen, Llama, Mistral, "
            "Granite, Phi-4 or LFM2 does."
        )
    (before, after, between), key = form, as_json(schemas)

    def rule() -> Rule:
        call = choice(
            sequence(
                marked(before % json.dumps(name, ensure_ascii=False)[1:-1], markers),
                compile_schema(schema or _NO_ARGUMENTS, dialect, also={"type": "object"}),
                marked(after, markers),
            )
            for name, schema in json.loads(key).items()
        )
        more = Repeat(sequence(between, call), 0, None if several else 0)
        return sequence(Repeat(one_of("\n"), 0, 2), call, more)

    return Target(f"calls {before} {several} {key}", rule, str)
