"""Chats and `chat_completion` with the real templates, and replies that are dictated."""

import functools
import json
import random
from typing import Literal, TypedDict

import jsonschema
import pytest

import tablm
from tablm.generation.tools import Toolbox
from tablm.text import ChatTemplate
from tablm.text.schemas import symbols
from tablm.text.template import with_tool_use
from tests.host import walks
from tests.host.scripted import Barred, Scripted, run
from tests.host.test_replies import LLAMA, QWEN, XML, gemma, read
from tests.host.test_template import GEMMA, custom, real
from tests.oracles import downloads
from tests.oracles.tokenizer_files import tokenizer

QWEN3, QWEN35, LLAMA3 = "Qwen-Qwen3-0.6B", "Qwen3.5-4B", "meta-llama-Llama-3.2-3B-Instruct"
PYTHON_TAG = "<|reserved_special_token_5|>"  # as Llama 3.0's vocabulary spells it
GEMMA_CALL = gemma('port:<|"|>A<|"|>')
GEMMA_ROUND = GEMMA_CALL + '<|tool_response>response:tide{value:<|"|>2 m<|"|>}<tool_response|>'


def tide(port: str, days: int | None = None) -> str:
    """Tide."""
    return "2 m"


TOOLS = Toolbox([tide]).declarations


def whole_and_streamed(template, reply, **request):
    """The content, the thinking, the calls and the ending, which must be the same both ways."""

    def calls_of(message):
        functions = [call["function"] for call in message.get("tool_calls", ())]
        return [(each["name"], json.loads(each["arguments"])) for each in functions]

    whole = Scripted(template, reply).complete(**request)
    *parts, last = Scripted(template, reply).deltas(**request)
    texts = [whole["message"].get(key) or "" for key in ("content", "reasoning_content")]
    assert texts == [
        "".join(part["delta"].get(key, "") for part in parts)
        for key in ("content", "reasoning_content")
    ]
    calls = [call for part in parts for call in calls_of(part["delta"])]
    assert (calls, last["finish_reason"]) == (calls_of(whole["message"]), whole["finish_reason"])
    return *texts, calls, whole["finish_reason"]


@pytest.mark.parametrize(
    ("name", "calls", "opening"),
    [
        (GEMMA, GEMMA_CALL * 2, "<tool_response|>"),
        ("gemma-4's own", GEMMA_CALL * 2, "<|turn>model\n<|channel>thought\n<channel|>"),
        (QWEN3, QWEN * 2, "<|im_start|>assistant\n"),
        ("Qwen3-Coder", f"{XML}\n{XML}", "<|im_start|>assistant\n"),
        (LLAMA3, f"{PYTHON_TAG}{LLAMA}; {LLAMA}", "assistant<|end_header_id|>\n\n"),
    ],
)
@pytest.mark.parametrize("text", ["", "Hm.\n"])
def test_after_each_round_the_model_has_the_results_and_an_open_turn(name, calls, opening, text):
    model = Scripted(real(name), text + calls, text + calls, "Done.")
    out = model.send(tools=[tide])
    assert (out.text, out.finish_reason) == (2 * text.strip() + "Done.", "stop")
    assert [(call.arguments, call.result) for call in out.tool_calls] == [
        ({"port": "A"}, "2 m")
    ] * 4
    assert [prompt.count("2 m") for prompt in model.prompts] == [0, 2, 4]
    assert all(prompt.endswith(opening) for prompt in model.prompts[1:])

    answer = whole_and_streamed(real(name), text + calls, tools=TOOLS)
    assert answer == (text.strip(), "", [("tide", {"port": "A"})] * 2, "tool_calls")
    made = Scripted(real(name), text + calls).complete(tools=TOOLS)["message"]
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": "2 m"} for c in made["tool_calls"]
    ]
    model.complete([{"role": "user", "content": "Hi"}, made, *results], tools=TOOLS)
    assert model.prompts[-1] == model.prompts[1]


def test_gemmas_turn_stays_one_turn_with_all_its_text():
    model = Scripted(real(GEMMA), f"One.{GEMMA_CALL}", f"Two.{GEMMA_CALL}", "Done.")
    chat = model.chat(tools=[tide])
    run(chat.send("Hi"))
    assert [each["content"] for each in chat.messages[1::2]] == ["One.", "Two.", "Done."]
    run(chat.send("Thanks"))
    during, after = (prompt.split("<|turn>model\n")[1] for prompt in model.prompts[2:])
    thoughts = (f"<|channel>thought\n{text}\n<channel|>" for text in ("One.", "Two."))
    assert during == "".join(thought + GEMMA_ROUND for thought in thoughts)
    assert after.startswith(2 * GEMMA_ROUND + "One.\n\nTwo.\n\nDone.<turn|>\n<|turn>user")


def test_a_turn_is_opened_where_any_template_leaves_none():
    source = """{{ tools | length if tools }}
    {%- for m in messages %}<|im_start|>{{ m.role }}{{ m.content }}<|im_end|>\n{% endfor %}
    {%- if add_generation_prompt and messages[-1].role == "user" %}<|im_start|>model{% endif %}"""
    model = Scripted(custom(source), QWEN, "Done.")
    model.send(tools=[tide])
    assert model.prompts[1].endswith("tool2 m<|im_end|>\n<|im_start|>model")


def test_llamas_results_follow_their_own_calls():
    def call(port):
        return {"id": port, "function": {"name": "tide", "arguments": {"port": port}}}

    results = [{"role": "tool", "tool_call_id": port, "content": f"at {port}"} for port in "YX"]
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant"}, *results]
    messages[1]["tool_calls"] = [call("X"), call("Y")]
    (model := Scripted(real(LLAMA3), "Done.")).complete(messages, tools=TOOLS)
    places = [model.prompts[0].index(text) for text in ('"X"', "at X", '"Y"', "at Y")]
    assert places == sorted(places)


def test_a_call_that_ends_the_thinking_is_made():
    reply = f"Hm.\n<tool_call>\n{XML}\n</tool_call>"
    out = Scripted(real(QWEN35), reply, "So.</think>Done.").send(tools=[tide])
    assert (out.thinking, out.text, len(out.tool_calls)) == ("Hm.\n\nSo.", "Done.", 1)
    answer = whole_and_streamed(real(QWEN35), reply, tools=TOOLS)
    assert answer == ("", "Hm.", [("tide", {"port": "A"})], "tool_calls")


def test_what_cannot_be_called_is_told_to_the_model_or_given_as_content():
    for reply in QWEN.replace("}}", "}"), QWEN.replace("tide", "moon"):
        model = Scripted(real(QWEN3), reply, "Sorry.")
        (call,) = model.send(tools=[tide]).tool_calls
        assert call.error in model.prompts[1]
        assert whole_and_streamed(real(QWEN3), reply, tools=TOOLS) == (reply, "", [], "stop")


def test_an_answer_in_json_is_no_call():
    reply = '{"name": "Ada", "born": 1815}'
    assert Scripted(real(LLAMA3), reply).send(tools=[tide]).text == reply
    assert whole_and_streamed(real(LLAMA3), reply, tools=TOOLS) == (reply, "", [], "stop")


def test_the_template_named_tool_use_is_for_tools_alone():
    names = ("Qwen-Qwen2.5-7B-Instruct", "NousResearch-Hermes-3-Llama-3.1-8B-tool_use")
    source = with_tool_use(*(downloads.template(name).read_text("utf-8") for name in names))
    model = Scripted(ChatTemplate(source, tokenizer("qwen3")), "Hello.", QWEN, "Done.")
    model.send()
    assert model.send(tools=[tide]).tool_calls[0].result == "2 m"
    assert ["You are Qwen" in prompt for prompt in model.prompts] == [True, False, False]
    assert "tide(port: str, days: int)" in model.prompts[1]


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        (QWEN3, "<think>\nOne. Two\n</think>\n\nYes. More"),
        (QWEN35, "One. Two\n</think>\n\nYes. More"),
        (GEMMA, "<|channel>thought\nOne. Two<channel|>Yes. More"),
    ],
)
def test_a_stop_string_ends_the_answer_and_not_the_thinking(name, reply):
    out = Scripted(real(name), reply).send(thinking=True, stop=".")
    assert (out.text, out.thinking, out.finish_reason) == ("Yes", "One. Two", "stop")
    assert "More" not in real(name)._tokenizer.decode(out.tokens)
    answer = whole_and_streamed(real(name), reply, thinking=True, stop=["."])
    assert answer == ("Yes", "One. Two", [], "stop")


def test_stop_strings_from_a_generator_hold_for_every_round():
    out = Scripted(real(QWEN3), QWEN, "Yes. More").send(tools=[tide], stop=iter("."))
    assert out.text == "Yes"


@functools.cache
def with_no_switch():
    return custom("{{ messages[0].content.split('</think>')[-1] }}<|im_start|>assistant")


@pytest.mark.parametrize(
    ("template", "thinking", "reply", "ending"),
    [
        (QWEN3, None, "true", "<think>\n\n</think>\n\n"),
        ("HuggingFaceTB-SmolLM3-3B", None, "true", "<think>\n\n</think>\n"),
        (QWEN3, True, "<think>\nHm.\n</think>true", "assistant\n"),
        (QWEN35, None, "Hm.\n</think>true", "assistant\n<think>\n"),
        (QWEN35, False, "true", "</think>\n\n"),
        (None, None, "<think>\nHm.\n</think>true", "assistant"),
    ],
)
def test_under_a_schema_a_model_may_think_or_is_told_not_to(template, thinking, reply, ending):
    template = real(template) if template else with_no_switch()
    model, thought = Scripted(template, reply), "Hm." if "Hm." in reply else ""
    out = model.send(thinking=thinking, schema=bool)
    assert (out.value, out.thinking) == (True, thought)
    assert model.prompts[0].endswith(ending)
    wanted = {"type": "json_schema", "json_schema": {"schema": {"type": "boolean"}}}
    answer = whole_and_streamed(template, reply, thinking=thinking, response_format=wanted)
    assert answer == ("true", thought, [], "stop")
    with pytest.raises(Barred):  # thinking that came second would be part of the answer
        Scripted(template, reply.replace("true", "<think>")).send(thinking=thinking, schema=bool)


def test_a_schema_keeps_its_own_text_and_leaves_room_for_calls():
    model = Scripted(real(QWEN35), f"Hm.</think>{QWEN}", "So.</think> yes")
    out = model.send(tools=[tide], schema=[" yes", " no"])
    assert (out.value, len(out.tool_calls)) == (" yes", 1)
    quoted = f"See {XML}"
    assert Scripted(real(QWEN3), json.dumps(quoted)).send(tools=[tide], schema=str).value == quoted
    with pytest.raises(tablm.IncompleteError):
        _ = Scripted(real(QWEN35), "Hm.").send(schema=bool).value


class Spot(TypedDict):
    name: str
    dry: dict[str, bool]


def weather(city: Literal["Å", "B"], days: list[int], note: str, at: Spot) -> str:
    """Weather."""
    return ""


@pytest.mark.parametrize("name", [GEMMA, QWEN3, QWEN35, LLAMA3])
def test_every_reply_that_tool_choice_allows_is_a_valid_call(name, monkeypatch):
    template, tools = real(name), [*Toolbox([weather]).declarations, *TOOLS]
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in tools}
    turns, choices = Scripted(template, "")._turns(tools, {}), random.Random(0)
    # In a walk by bytes, markers are text.
    monkeypatch.setattr(symbols, "markers_of", lambda _: ())
    for tool, names in (None, {"weather", "tide"}), ("weather", {"weather"}):
        automaton, called = walks.automaton_of(turns.must_call(tool, several=True)), []
        for text in (walks.random_text(automaton, choices) for _ in range(40)):
            _, answer, calls = read([text], turns._finder(has_schema=False))
            assert not answer and (len(calls) == 1 or (calls and not tool)), text
            called += calls
        for name, arguments in called:
            jsonschema.validate(arguments, schemas[name])
        assert {name for name, _ in called} == names


XML_CALL = f"<tool_call>\n{XML}\n</tool_call>"


@pytest.mark.parametrize(
    ("name", "call", "between"),
    [(GEMMA, GEMMA_CALL, ""), (QWEN3, QWEN, "\n"), (QWEN35, XML_CALL, "\n"), (LLAMA3, LLAMA, None)],
)
def test_tool_choice_allows_what_models_write_and_bars_an_answer(name, call, between):
    template, made = real(name), ("tide", {"port": "A"})
    request = {"tools": TOOLS, "tool_choice": "required", "thinking": False}
    named = request | {"tool_choice": {"type": "function", "function": {"name": "tide"}}}
    for each in request, named, request | {"tool_choice": "tide"}:
        assert whole_and_streamed(template, call, **each) == ("", "", [made], "tool_calls")
        with pytest.raises(Barred):
            Scripted(template, "It is high.").complete(**each)
    if between is not None:
        twice, single = call + between + call, {"parallel_tool_calls": False}
        assert whole_and_streamed(template, twice, **request)[2] == [made, made]
        assert whole_and_streamed(template, twice, tools=TOOLS, thinking=False, **single)[2] == [
            made
        ]
        with pytest.raises(Barred):
            Scripted(template, twice).complete(**request, **single)
    with pytest.raises(tablm.UsageError, match="tool_choice needs 'moon'"):
        Scripted(template, call).complete(tools=TOOLS, tool_choice="moon")


def test_a_required_call_may_follow_thinking():
    reply = f"Hm.\n</think>\n\n{XML_CALL}"
    found = whole_and_streamed(real(QWEN35), reply, tools=TOOLS, tool_choice="required")
    assert found == ("", "Hm.", [("tide", {"port": "A"})], "tool_calls")


def test_switches_reach_the_template_and_one_that_it_lacks_is_refused():
    source = "{{ reasoning_effort }} {{ tone | default('plain') }}: {{ messages[0].content }}"
    model = Scripted(ChatTemplate(source, real(QWEN3)._tokenizer), "Yes")
    run(model.chat(reasoning_effort="low").send("Hi"))
    model.complete(reasoning_effort="high", chat_template_kwargs={"tone": "dry"}, store=False)
    assert model.prompts == ["low plain: Hi", "high dry: Hi"]
    for wrong in "effort", "messages":
        with pytest.raises(tablm.UsageError, match=f"no switch '{wrong}'"):
            model.chat(**{wrong: 1})
    with pytest.raises(tablm.UnsupportedError, match="store=True"):
        model.complete(store=True)


@pytest.mark.parametrize(
    ("name", "thinking", "parts"),
    [
        (LLAMA3, None, ["It is", " high, and", " rising."]),
        (QWEN3, True, ["<think>\nLet me", " see.\n</think>\n\nIt is", " high."]),
        (QWEN35, True, ["Let me", " see.\n</think>\n\nIt is", " high."]),
        (GEMMA, True, ["<|channel>thought\nLet me", " see.<channel|>It is", " high."]),
    ],
)
def test_a_reply_that_is_continued_equals_one_that_never_stopped(name, thinking, parts):
    whole, model = Scripted(real(name), "".join(parts)).chat(thinking), Scripted(real(name), *parts)
    run(whole.send("Hi"))
    chat = model.chat(thinking)
    with pytest.raises(tablm.UsageError, match="can be continued"):
        chat.stream()
    outs = [run(chat.send("Hi")), run(chat.send()), run(chat.send())]
    assert chat.messages == whole.messages
    assert "".join(out.text for out in outs) == whole.messages[-1]["content"]
    assert model.prompts == [model.prompts[0] + "".join(parts[:n]) for n in range(3)]
    begun = [chat.messages[0], {"role": "assistant", "content": "It is"}]
    choice = model.complete(begun, continue_final_message=True, thinking=False)
    assert model.prompts[-1].endswith("It is") and choice["message"]["content"] == parts[-1]
