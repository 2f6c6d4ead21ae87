"""Each pre-tokenizer against llama.cpp by its GGUF name, and against `tokenizers` as JSON."""

import json

import pytest
import tokenizers

from tablm.errors import UnsupportedError
from tablm.text import ChatTemplate, tokenizer_from_gguf, tokenizer_from_json
from tablm.text.pre_tokenizers import PATTERNS
from tablm.text.to_gguf import gguf_metadata
from tests.host.test_tokenizer_json import BYTES, LLAMA3, STRINGS, added, document, split
from tests.oracles import pre_tokenizer_cases as cases
from tests.oracles.tokenizer_expected import digest
from tests.oracles.tokenizer_files import hub_text

UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
WORDS = [rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}" for a, b in ("*+", "+*")]
REST = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = "|".join([*WORDS, r"\p{N}", REST])
GPT4O = "|".join([*(f"{w}(?i:'s|'t|'re|'ve|'m|'ll|'d)?" for w in WORDS), r"\p{N}{1,3}", REST])
DIGITS = {"type": "Digits", "individual_digits": True}


def splits(*patterns):
    return [split({"Regex": pattern}) for pattern in patterns]


def keeping(pattern):
    return [split({"Regex": pattern}, "Removed") | {"invert": True}]


def with_line_breaks(patterns):
    return [pattern.replace(r"\r\n", "\r\n") for pattern in patterns]


STEPS = {
    "dbrx": keeping(LLAMA3),
    "tekken": splits(TEKKEN),
    "gpt-4o": splits(GPT4O),
    "phi-4-mini": keeping(GPT4O),
    "minicpm5": splits(r"\p{N}{1,3}", LLAMA3.replace("{1,3}", "+")),
    "deepseek-coder": [*splits(*with_line_breaks(PATTERNS["deepseek-coder"][:-1])), DIGITS],
    "deepseek-llm": [*splits(*with_line_breaks(PATTERNS["deepseek-llm"][:-1])), DIGITS],
    "deepseek-v3": splits(*with_line_breaks(PATTERNS["deepseek-v3"])),
}


def of_pairs(steps, whole_words=False):
    return cases.as_json([*steps, BYTES], whole_words)


def assert_equals_tokenizers(ours, text, strings=STRINGS):
    theirs = tokenizers.Tokenizer.from_str(text).compile()
    for string in strings:
        ids = ours.encode(string, bos=ours.adds_bos, special=True)
        assert ids == theirs.encode(string).ids, ascii(string)


@pytest.mark.parametrize("name", cases.NAMES)
def test_ids_equal_llama_cpp(name):
    tokenizer, wanted = (
        tokenizer_from_gguf(cases.metadata(name)),
        json.loads(cases.PATH.read_text()),
    )
    assert tokenizer.adds_bos == wanted[name]["adds_bos"]
    for index, text in enumerate(cases.texts(name)):
        found = digest(tokenizer.encode(text, special=True), 2)
        assert found == wanted[name]["digests"][2 * index : 2 * index + 2], ascii(text)


def test_falcon3_equals_an_earlier_tokenizers_package():
    encode = tokenizer_from_json(cases.as_json(cases.FALCON3)).encode
    found = "".join(digest(encode(text), 2) for text in cases.FALCON3_TEXTS)
    assert found == json.loads(cases.PATH.read_text())["falcon3.json"]


@pytest.mark.parametrize("name", STEPS)
def test_ids_equal_the_tokenizers_package(name):
    text = of_pairs(STEPS[name])
    assert_equals_tokenizers(tokenizer_from_json(text), text)
    rewritten = tokenizers.Tokenizer.from_str(text).to_str()  # in format 2.0
    assert_equals_tokenizers(tokenizer_from_json(rewritten), rewritten, STRINGS[:50])


@pytest.mark.parametrize(("name", "steps"), [("minicpm5", "minicpm5"), ("pixtral", "tekken")])
def test_the_names_that_llama_cpp_learned_later(name, steps):
    tokenizer = tokenizer_from_gguf(cases.metadata(name))
    assert tokenizer.adds_bos == (name == "pixtral")
    tokenizer.adds_bos = False
    caseless = [
        "".join(c for c in s if c.isascii() or not c.istitle() | c.islower()) for s in STRINGS
    ]
    assert_equals_tokenizers(tokenizer, of_pairs(STEPS[steps], whole_words=True), caseless)


@pytest.mark.parametrize(
    ("repository", "pre"),
    [
        ("ibm-granite/granite-3.1-1b-a400m-instruct", "gpt-2"),
        ("ibm-granite/granite-4.0-350m", "dbrx"),
        ("HuggingFaceTB/SmolLM3-3B", "llama-bpe"),
    ],
)
def test_real_files_and_their_names_in_gguf(repository, pre):
    text = hub_text(repository, "tokenizer.json")
    tokenizer = tokenizer_from_json(text)
    assert_equals_tokenizers(tokenizer, text)
    assert gguf_metadata(tokenizer, text)["tokenizer.ggml.pre"] == pre


def test_a_step_that_would_drop_text_is_refused():
    with pytest.raises(UnsupportedError, match="Removed"):
        tokenizer_from_json(of_pairs([*keeping(r"\p{N}{1,3}"), *STEPS["minicpm5"][1:]]))


@pytest.mark.parametrize(("name", "sides"), [("llama-2", "r"), ("llama-3", "lr")])
def test_tokens_that_take_in_white_space_as_phis_do(name, sides):
    first = len(document(name)["model"]["vocab"])
    strips = {f"{side}strip": True for side in sides}
    tokens = [added(first + n, t, True) | strips for n, t in enumerate(cases.PHI3_TOKENS)]
    text = json.dumps(document(name) | {"added_tokens": tokens, "post_processor": None})
    spaced = ["a \u3000<|end|>\n \xa0<|user|>\x1c b", "<|end|> ", " <|end|>"]
    assert_equals_tokenizers(tokenizer_from_json(text), text, [*STRINGS, *spaced])


def test_a_templates_token_takes_in_the_white_space_of_a_message():
    tokenizer = tokenizer_from_gguf(cases.metadata("phi-3"))
    source = "{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content }}<|end|>\n{% endfor %}"
    template, messages = ChatTemplate(source, tokenizer), [{"role": "user", "content": " Hi "}]
    assert template.render(messages) == "<|user|>\n Hi <|end|>\n"
    assert template.encode(messages) == [1, 32004, *tokenizer.encode("Hi "), 32003]
