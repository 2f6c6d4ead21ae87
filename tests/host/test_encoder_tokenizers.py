"""The tokenizers of encoders, and the tokens around their texts, against `tokenizers`."""

import functools
import itertools
import json
import re

import pytest
import tokenizers

from tablm.errors import FormatError, UnsupportedError
from tablm.generation.framing import Framer
from tablm.models.recipe import Recipe
from tablm.text import tokenizer_from_gguf, tokenizer_from_json
from tests.host.test_tokenizer_json import STRINGS
from tests.oracles import encoders

# Marks and letters that are newer than the tables of `tokenizers`, or than Python's.
NEW = re.compile("[\u1ab0-\u1aff\u1df6-\u1dfb\ua7cb-\ua7dc]")
OWN = ["ΟΔΟΣ İstanbul ǅ", "a" * 100, "a" * 101, "ｶﾞｷﾞ ① ﬁ Ａ\u0301\r\n", "▁a ▁ b▁▁c", "a  b ", " "]
OWN += ["a [MASK] b <mask>  <s>[SEP]x", "[unused1] ##ing a\x0bb\x1cc\x85d\u2028e"]
OWN += ["Hm", "Hm,", "Hm,,", "\x00", "\x00!", "unfathomablé", "unfathomablé."]
TEXTS = [NEW.sub("", text) for text in STRINGS[:250]] + OWN
SPACES = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
STRIP = {"type": "Strip", "strip_left": False, "strip_right": True}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


@functools.cache
def document(name):
    if name in ("bert", "cased bert"):
        found = encoders.tokenizer_json(encoders.MINILM)
        if name == "cased bert":
            found["normalizer"] |= {"lowercase": False, "handle_chinese_chars": False}
            ends = {"cls": ["[CLS]", 101], "sep": ["[SEP]", 102]}
            found["post_processor"] = {"type": "BertProcessing", **ends}
        return found
    if name in ("roberta", "modernbert"):
        return encoders.tokenizer_json(encoders.ROBERTA if name == "roberta" else encoders.GRANITE)
    if name == "xlm-roberta":
        return encoders.tokenizer_json(encoders.MULTILINGUAL)
    # As later releases of transformers convert it.
    found, steps = (
        document("xlm-roberta"),
        {"e5": [SPACES], "bge": [STRIP, SPACES | {"content": "▁"}]},
    )
    normalizer = {"type": "Sequence", "normalizers": [found["normalizer"], *steps[name]]}
    model = found["model"] | {"vocab": found["model"]["vocab"][:20_000]}
    changes = {"normalizer": normalizer, "pre_tokenizer": METASPACE, "model": model}
    return found | changes | {"added_tokens": found["added_tokens"][:4]}


@functools.cache
def both(name):
    theirs = tokenizers.Tokenizer.from_str(json.dumps(document(name))).compile()
    return tokenizer_from_json(document(name)), theirs


@pytest.mark.parametrize(
    "name", ["bert", "cased bert", "roberta", "modernbert", "xlm-roberta", "e5", "bge"]
)
def test_ids_equal_the_tokenizers_package(name):
    ours, theirs = both(name)
    for text in TEXTS:
        ids = theirs.encode(text, add_special_tokens=False).ids
        assert ours.encode(text, special=True) == ids, ascii(text)
    framer, query, text = Framer(ours, Recipe(), 100, truncate=False), *encoders.TEXTS[::3]
    assert framer.single(text, "", 0).tokens == theirs.encode(text).ids
    (pair,), expected = framer.pairs(query, [text]), theirs.encode((query, text))
    assert pair.tokens == expected.ids
    assert pair.second_segment == (expected.type_ids.index(1) if "bert" in name.split() else None)


@pytest.mark.parametrize("name", ["bert", "xlm-roberta"])
def test_a_gguf_gives_the_same_ids_and_decodes_them(name):
    keys = encoders.gguf_vocabulary(document(name), name) | {"general.architecture": "bert"}
    keys = {key: list(value) if isinstance(value, bytes) else value for key, value in keys.items()}
    ours, theirs = tokenizer_from_gguf(keys), both(name)[1]
    framer = Framer(ours, Recipe(), 10_000, truncate=False)
    for text in itertools.filterfalse(re.compile(r"<\S*>|\[[A-Z]+\]").search, TEXTS):
        assert framer.single(text, "", 0).tokens == theirs.encode(text).ids, ascii(text)
    for tokenizer in ours, both(name)[0]:
        assert tokenizer.decode(tokenizer.encode("unfathomable ravens")) == "unfathomable ravens"


@pytest.mark.parametrize(
    ("name", "changes", "error", "cause"),
    [
        ("bert", {"pre_tokenizer": {"type": "Whitespace"}}, UnsupportedError, "Whitespace"),
        ("e5", {"normalizer": {"type": "Nmt"}}, UnsupportedError, "Nmt"),
        ("e5", {"pre_tokenizer": METASPACE | {"split": False}}, UnsupportedError, "Unigram"),
        (
            "e5",
            {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}},
            FormatError,
            "precompiled_charsmap is damaged",
        ),
    ],
)
def test_other_steps_are_refused_by_name(name, changes, error, cause):
    with pytest.raises(error, match=cause):
        tokenizer_from_json(document(name) | changes)
