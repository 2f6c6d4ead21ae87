"""gpt-oss's replies, through its published template."""

import functools
import json

import pytest

from tablm.formats.examples import Example
from tablm.text import channels, tokenizer_from_gguf
from tablm.text.channels import ANSWERS, NEXT, THINKS
from tablm.text.replies import ReplyReader
from tablm.text.stops import StopStrings
from tablm.text.template import ChatTemplate
from tablm.training.lora.masks import Masker
from tests.host.scripted import Barred, Scripted
from tests.oracles import downloads, small_vocabularies

THOUGHT = f"{THINKS}Hm.{NEXT}"
CALL = '<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{"port": "A"}'
PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "T", "parameters": PORT}}]
TIDE = [("tide", {"port": "A"})]


@functools.cache
def template():
    """As in its GGUFs, all its special tokens are of the kind that is not shown."""
    metadata = small_vocabularies.llama(515)
    added = [*channels.MARKERS, "<|return|>", "<|call|>"]
    for key, more in ("tokens", added), ("token_type", [3] * len(added)):
        metadata[f"tokenizer.ggml.{key}"] = [*metadata[f"tokenizer.ggml.{key}"], *more]
    metadata["tokenizer.ggml.eos_token_id"] = 515 + added.index("<|return|>")
    source = downloads.template("openai-gpt-oss-120b").read_text("utf-8")
    return ChatTemplate(source, tokenizer_from_gguf(metadata))


def calls_in(message):
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return [(each["name"], json.loads(each["arguments"])) for each in functions]


def test_a_reply_ends_with_its_last_message():
    tokenizer = template()._tokenizer
    assert {tokenizer.token_bytes(id) for id in tokenizer.stop_ids} == {b"<|return|>", b"<|call|>"}


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (f"{THOUGHT}{ANSWERS}Yes, a <|b.", ("Hm.", "Yes, a <|b.", [])),
        (f"{THINKS}So far", ("So far", "", [])),
        (f"{THOUGHT}<|channel|>fin", ("Hm.", "", [])),
        (THOUGHT + CALL, ("Hm.", "", TIDE)),
        (' to=functions.tide<|channel|>commentary json<|message|>{"port": "A"}', ("", "", TIDE)),
        (f"<|channel|>commentary<|message|>Wait.{NEXT}{CALL}", ("", "Wait.", TIDE)),
        (CALL[:-4], ("", "", [("unknown", {})])),
        (f"No header.{NEXT}{ANSWERS}Yes.", ("", "No header.\n\nYes.", [])),
        (f"{THINKS}STOP{NEXT}{ANSWERS}Yes STOP no{NEXT}{CALL}", ("STOP", "Yes ", [])),
    ],
)
def test_however_the_text_is_cut(text, parts):
    for pieces in text, *((text[:cut], text[cut:]) for cut in range(len(text))):
        reader, shown = ReplyReader(StopStrings("STOP")), ""
        reader.expect_channels()
        for piece in *pieces, None:
            if not reader.stopped:
                shown += reader.push(piece or "", final=piece is None)
        assert (reader.thinking, shown, [(c.name, c.arguments) for c in reader.calls]) == parts


def test_thinking_and_the_answer_are_told_apart():
    model = Scripted(template(), f"{THOUGHT}{ANSWERS}Yes.")
    out = model.send()
    assert (out.thinking, out.text) == ("Hm.", "Yes.")
    assert model.prompts[0].endswith("<|start|>user<|message|>Hi<|end|><|start|>assistant")


def test_every_call_and_the_text_before_it_reach_the_next_prompt():
    model = Scripted(template(), THOUGHT + CALL)
    message = model.complete(tools=TOOLS)["message"]
    assert calls_in(message) == TIDE
    calls = [message["tool_calls"][0] | {"id": id} for id in "ab"]
    results = [{"role": "tool", "tool_call_id": id, "content": f"high {id}"} for id in "ab"]
    asked = message | {"content": "Wait.", "tool_calls": calls}
    model.complete([{"role": "user", "content": "Hi"}, asked, *results], tools=TOOLS)
    prompt = model.prompts[-1]
    assert f"{THINKS}Hm.\n\nWait.<|end|>" in prompt
    assert prompt.count('to=functions.tide<|channel|>commentary json<|message|>{"port": "A"}') == 2
    assert prompt.endswith('"high b"<|end|><|start|>assistant')


def test_a_schema_binds_only_the_final_channel():
    for thought in THOUGHT, "":
        out = Scripted(template(), f'{thought}{ANSWERS}{{"port": "A"}}').send(schema=PORT)
        assert json.loads(out.text) == {"port": "A"}
    for wrong in f"{THOUGHT}{ANSWERS}Yes.", '{"port": "A"}', THOUGHT + CALL:
        with pytest.raises(Barred):
            Scripted(template(), wrong).send(schema=PORT)


def test_a_call_can_be_demanded():
    choice = Scripted(template(), THOUGHT + CALL).complete(tools=TOOLS, tool_choice="required")
    assert calls_in(choice["message"]) == TIDE
    with pytest.raises(Barred):
        Scripted(template(), f"{THOUGHT}{ANSWERS}No.").complete(tools=TOOLS, tool_choice="required")


def test_an_answer_can_be_continued():
    model = Scripted(template(), " are black.")
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ravens"}]
    choice = model.complete(messages, continue_final_message=True)
    assert model.prompts[0].endswith(f"<|start|>assistant{ANSWERS}Ravens")
    assert choice["message"]["content"].endswith(" are black.")


def test_a_lesson_teaches_the_channels_and_the_end():
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes."}]
    turns[1]["reasoning_content"] = "Hm."
    tokenizer = template()._tokenizer
    tokens, spans, _ = Masker(template(), tokenizer).mask(Example("here", messages=turns))
    learned = [tokenizer.decode(tokens[a:b], special=True) for a, b in spans]
    assert learned == [f"{THOUGHT}{ANSWERS}Yes.<|return|>"]
