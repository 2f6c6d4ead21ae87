"""A public function takes JavaScript's objects, arrays and null as it takes Python's."""

import inspect
import json

import pytest

import tablm
from tablm import browser
from tests.browser.support import shared_model


def js(value):
    return browser.scope().JSON.parse(json.dumps(value))


async def test_they_give_what_pythons_give(models):
    model, null = await shared_model(models, "llama"), js(None)
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hello"}], "name": None}]
    options = {"temperature": 0, "max_tokens": 3, "stop": None, "logit_bias": {"5": 100}}
    expected = (await model.chat_completion(messages, **options))["choices"]
    for given in js(messages), [js(messages[0])], js(messages).to_py():
        assert (await model.chat_completion(given, **js(options).to_py()))["choices"] == expected

    schema = {"type": "array", "items": {"const": None}, "minItems": 1, "maxItems": 1}
    reply = await model.chat(null).send("Hi", schema=js(schema), seed=null)
    assert reply.value == [None]
    ids = browser.evaluate("new Uint32Array([5, 6])")
    outs = await model.generate([ids, js([5, 6]), [5, 6]], max_tokens=2, temperature=0, n=null)
    assert outs[0].tokens == outs[1].tokens == outs[2].tokens
    estimate = await tablm.estimate(js([f"{models}llama.gguf"]), context=null, token=null)
    assert estimate.name == "llama.gguf"
    assert len(await tablm.examples(model, js([{"prompt": "a", "completion": "b"}] * 3))) == 3


async def test_a_function_is_called_and_a_cycle_is_refused(models):
    model = await shared_model(models, "llama")
    seen = browser.evaluate("({ calls: [] })")
    progress = browser.evaluate("(seen) => (...call) => seen.calls.push(call)")(seen)
    await model.generate("a", max_tokens=1, progress=progress)
    assert seen.calls.to_py() == [[1, 1]]
    with pytest.raises(tablm.UsageError):
        await model.generate(browser.evaluate("{ const a = [1]; a.push(a, a); a }"))
    assert inspect.iscoroutinefunction(tablm.load) and inspect.iscoroutinefunction(model.generate)
