"""The GPU's walk through an automaton against NumPy's, and whole replies against `re`."""

import asyncio
import json
import re

import numpy as np
import pytest

import tablm
from tablm.text.schemas import guide, target_in
from tests.browser.support import golden, in_bursts, shared_model

pytestmark = pytest.mark.targets("chromium", "firefox")

WORD = {"type": "string", "minLength": 3, "maxLength": 7}
NESTED = {"type": "array", "items": {"anyOf": [WORD, {"$ref": "#"}]}, "minItems": 1, "maxItems": 2}
CONSTRAINTS = [
    {"schema": NESTED},
    {"regex": r"[é-ü]{2}\d{3}-(yes|no)"},
    {"grammar": 'root ::= "(" root ")" | [a-z]{2,4}'},
]


def on_python(model, constraint):
    """A processor that bars what NumPy's walk bars."""
    own = guide.Guides(model.tokenizer).start(target_in(constraint))

    def mask(tokens, logits):
        if len(tokens) > 1:
            own.take(tokens[-1])
        logits[~own.allowed()] = -np.inf

    return mask


@pytest.mark.parametrize("look", [0, guide.FIRST_LOOK], ids=["lost at every turn", "explored"])
async def test_replies_equal_those_that_python_masks_and_spare_their_neighbour(
    models, look, monkeypatch
):
    model, expected = (
        await shared_model(models, "llama", context=128),
        await golden(models, "llama"),
    )
    monkeypatch.setattr(model, "_guides", guide.Guides(model.tokenizer))
    monkeypatch.setattr(guide, "FIRST_LOOK", look)
    monkeypatch.setattr(guide, "LATER_LOOK", 0)
    bursts = in_bursts(monkeypatch, 3)
    options = {"seed": 2, "temperature": 3, "top_k": 20, "max_tokens": 20}
    free, *outs = await asyncio.gather(
        model.generate(expected["ids"][:24], max_tokens=12, temperature=0),
        *(model.generate([1], **each, **options) for each in CONSTRAINTS),
    )
    assert free.tokens == expected["greedy"][:12].tolist()
    slots = [slot for spans, _ in bursts for span in spans for slot in range(span.start, span.end)]
    assert [slot for slot in slots if slot >= 23] == list(range(23, 35))
    assert re.fullmatch(CONSTRAINTS[1]["regex"], outs[1].value)
    for constraint, out in zip(CONSTRAINTS, outs, strict=True):
        masked = await model.generate([1], processor=on_python(model, constraint), **options)
        assert out.tokens == masked.tokens


@pytest.mark.targets("chromium")
@pytest.mark.parametrize("name", ["llama", "qwen35"])
async def test_forced_tokens_take_no_steps(models, name, monkeypatch):
    model = await shared_model(models, name, context=128)
    steps = in_bursts(monkeypatch, 1)
    pattern = r"The raven said [0-9], and then flew far away over the sea [a-z]{5}"
    out = await model.generate([1], regex=pattern, temperature=0)
    assert re.fullmatch(pattern, out.value)
    assert len(steps) < len(out.tokens) - 10
    # What came after them is what the model would say with all that in its prompt.
    end = next(n for n in range(128) if "sea " in model.tokenizer.decode(out.tokens[:n]))
    letters = out.text.removeprefix(model.tokenizer.decode(out.tokens[:end]))
    model.engine.cache.forget()
    rest = await model.generate(
        [1, *out.tokens[:end]], regex=f"[a-z]{{{len(letters)}}}", temperature=0
    )
    assert rest.text == letters
    cut = await model.generate([1], regex=pattern, max_tokens=3)
    assert (len(cut.tokens), cut.finish_reason) == (3, "length")
    pieces = [text async for text in model.stream([1], regex=pattern, temperature=0)]
    assert "".join(pieces) == out.text


@pytest.mark.targets("chromium")
async def test_a_model_that_cannot_spell_the_text_says_so(models):
    model = await shared_model(models, "llama", context=128)
    guides = guide.Guides(model.tokenizer)
    starts, data = guides.spellings
    guides.spellings = starts, np.where(data == ord("q"), ord("x"), data).astype(np.uint8)
    other = await tablm.load(f"{models}llama.gguf", precision="exact", context=128)
    other._guides = guides
    with pytest.raises(tablm.UnsupportedError, match="No token"):
        await other.generate([1], regex="[ab]q")
    assert json.loads((await other.generate([1], schema=bool)).text) in (True, False)
    other.close()
