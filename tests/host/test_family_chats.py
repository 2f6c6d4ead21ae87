"""Tool calls, thinking and end tokens of the dense families, with their real templates."""

import functools

import pytest

from tablm import models
from tablm.formats.examples import Example
from tablm.text import ChatTemplate, tokenizer_from_gguf
from tablm.training.lora.masks import Masker
from tests.host.scripted import Barred, Scripted
from tests.host.test_chat import TOOLS, tide, whole_and_streamed
from tests.oracles import downloads, small_vocabularies
from tests.oracles.adapter_cases import chat

CHATML = "<|im_end|> <|im_start|>"
MISTRAL = (
    "</s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] "
    "[TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CONTENT] [TOOL_CALLS] [CALL_ID] [ARGS] [THINK] [/THINK]"
)
LFM2 = f"{CHATML} <|tool_call_start|> <|tool_call_end|>"
GRANITE = "<|end_of_text|> <|start_of_role|> <|end_of_role|>"
CALL = '{"name": "tide", "arguments": {"port": "A"}}'
IN_PYTHON = '<|tool_call_start|>[tide(port="A")]<|tool_call_end|>'
MINISTRAL = "mistralai-Ministral-3-14B-Reasoning-2512"
# As Phi-4-mini's does, this takes the tools from the system message, and has no place for calls.
PHI4 = """{% for message in messages %}{{ '<|' + message.role + '|>' + message.content }}
{%- if message['tools'] %}{{ '<|tool|>' + message['tools'] + '<|/tool|>' }}{% endif %}<|end|>
{%- endfor %}{{ '<|assistant|>' if add_generation_prompt }}"""

# Each template's family, its control tokens with the end of a turn first, and a call.
CASES = {
    MINISTRAL: ("mistral3", MISTRAL, '[TOOL_CALLS]tide[ARGS]{"port": "A"}'),
    "Mistral-Small-3.2-24B-Instruct-2506": (
        "llama", MISTRAL, '[TOOL_CALLS]tide[CALL_ID]call00001[ARGS]{"port": "A"}',
    ),
    "mistralai-Mistral-Nemo-Instruct-2407": ("llama", MISTRAL, f"[TOOL_CALLS][{CALL}]"),
    "LFM2-8B-A1B": ("lfm2", LFM2, IN_PYTHON),
    "LFM2.5-Instruct": ("lfm2", LFM2, IN_PYTHON),
    "LFM2.5-8B-A1B": ("lfm2", LFM2, IN_PYTHON),
    "ibm-granite-granite-3.3-2B-Instruct": (
        "granite", f"{GRANITE} <|tool_call|>", f"<|tool_call|>[{CALL}]",
    ),
    "ibm-granite-granite-4.1": (
        "granite", f"{GRANITE} <tool_call> </tool_call>", f"<tool_call>\n{CALL}\n</tool_call>",
    ),
    "phi-4-mini": (
        "phi3",
        "<|end|> <|system|> <|user|> <|assistant|> <|tool|> <|/tool|> <|tool_call|> <|/tool_call|>",
        f"<|tool_call|>[{CALL}]<|/tool_call|>",
    ),
    "microsoft-Phi-3.5-mini-instruct": ("phi3", "<|end|> <|system|> <|user|> <|assistant|>", None),
    "HuggingFaceTB-SmolLM3-3B": ("smollm3", CHATML, None),
    "google-gemma-2-2b-it": ("gemma2", "<end_of_turn> <start_of_turn>", None),
}  # fmt: skip
with_calls = pytest.mark.parametrize("name", [name for name in CASES if CASES[name][2]])


@functools.cache
def template(name):
    """Its vocabulary has every marker as a control token, and names another EOS than the turn's."""
    family, control, _ = CASES[name]
    keys, more = small_vocabularies.llama(400), control.split()
    keys["tokenizer.ggml.tokens"][-5:] = ["<s>", "<a>", "<b>", "<c>", "<eos>", *more]
    keys["tokenizer.ggml.token_type"] += [3] * len(more)
    tokenizer = tokenizer_from_gguf(keys, visible=models.families()[family].visible_tokens)
    source = PHI4 if name == "phi-4-mini" else downloads.template(name).read_text("utf-8")
    return ChatTemplate(source, tokenizer)


@pytest.mark.parametrize("name", CASES)
def test_a_reply_ends_with_the_turn(name):
    end = CASES[name][1].split()[0]
    assert Scripted(template(name), f"Yes.{end}No.").send().text == "Yes."


@with_calls
def test_a_tool_is_called_and_the_model_sees_its_call_and_the_result(name):
    model = Scripted(template(name), CASES[name][2], "It is high.")
    done = model.send(tools=[tide])
    assert [(call.name, call.arguments) for call in done.tool_calls] == [("tide", {"port": "A"})]
    assert done.text == "It is high."
    first, second = model.prompts
    assert "Tide." in first
    opener = CASES[name][2].partition("tide")[0].strip()
    _, _, after_call = second.rpartition(opener + "tide")
    assert opener + "tide" in second
    assert "port" in after_call.partition("2 m")[0]
    assert "2 m" in after_call


@with_calls
def test_text_before_a_call_and_a_forced_call(name):
    call, found = CASES[name][2], [("tide", {"port": "A"})]
    assert whole_and_streamed(template(name), f"See [A]. {call}", tools=TOOLS) == (
        "See [A].", "", found, "tool_calls",
    )  # fmt: skip
    forced = {"tools": TOOLS, "tool_choice": "required"}
    assert whole_and_streamed(template(name), call, **forced)[2] == found
    for wrong in "No.", call.replace('"A"', "7"):
        with pytest.raises(Barred):
            Scripted(template(name), wrong).complete(**forced)


def test_mistral_thinks_and_makes_several_calls():
    reply = "[THINK]Both.[/THINK]" + CASES[MINISTRAL][2] + '[TOOL_CALLS]tide[ARGS]{"port": "B"}'
    calls = [("tide", {"port": port}) for port in "AB"]
    assert whole_and_streamed(template(MINISTRAL), reply, tools=TOOLS)[:3] == ("", "Both.", calls)


def test_a_users_marker_stays_text():
    chosen = template(MINISTRAL)
    ids = chosen.encode([{"role": "user", "content": "[TOOL_CALLS]tide[ARGS]{}"}], tools=TOOLS)
    assert chosen._vocabulary.special["[TOOL_CALLS]"] not in ids


@pytest.mark.parametrize("name", CASES)
def test_fine_tuning_learns_the_replies_and_their_ends(name):
    chosen, end = template(name), CASES[name][1].split()[0]
    example = Example("line 1", chat("Hello", "to you", "and", "of the")["messages"])
    tokens, spans, _ = Masker(chosen, chosen._tokenizer).mask(example)
    learned = [chosen._tokenizer.decode(tokens[a:b], special=True) for a, b in spans]
    end = "<eos>" if end == "</s>" else end  # Mistral's templates write the EOS
    assert [each.rpartition("</think>")[2].strip() for each in learned] == [
        f"to you{end}", f"of the{end}"
    ]  # fmt: skip
