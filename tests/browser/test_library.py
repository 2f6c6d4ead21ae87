"""Tools, schemas, processors, steering and users' own kernels, on small models."""

import asyncio

import numpy as np
import pytest

import tablm
from tests.browser.library_calls import TEMPLATE, saying
from tests.browser.support import error, golden, kernels_of, last_slot, normal, shared_model
from tests.browser.test_tuning import fresh

GREEDY = {"temperature": 0, "ignore_eos": True}


def log_softmax(logits):
    return logits - np.log(np.exp(logits.astype(float)).sum(-1, keepdims=True))


async def test_tools_run_and_the_reply_goes_on(models, monkeypatch):
    model, seen = await shared_model(models, "gemma4"), []
    monkeypatch.setattr(model, "chat_template", TEMPLATE)

    async def double(a: int) -> int:
        """Twice a number."""
        seen.append(a)
        return 2 * a

    call, wrong = (f"<|tool_call>call:{name}{{a:21}}<tool_call|>" for name in ("double", "exit"))
    script = saying(model, f"<|channel>thought\nHm.<channel|>{call}{wrong}", "It is 42.")
    chat = model.chat(tools=[double])
    reply = chat.stream("Go", temperature=0, processor=script)
    assert "".join([text async for text in reply]) == "It is 42."
    out = reply.completion
    assert (out.thinking, out.finish_reason, seen) == ("Hm.", "stop", [21])
    assert [(each.name, bool(each.error)) for each in out.tool_calls] == [
        ("double", False),
        ("exit", True),
    ]
    assert [m["role"] for m in chat.messages] == ["user", "assistant", "tool", "tool", "assistant"]
    prompt = model.tokenizer.decode(last_slot(model).tokens)
    assert "<|tool_call>21<turn|><|turn>tool42<turn|>" in prompt
    assert "Hm." not in prompt and chat.messages[1]["reasoning_content"] == "Hm."

    chat = model.chat(tools=[double], max_rounds=1)
    out = await chat.send("Go", temperature=0, processor=saying(model, call, call))
    assert (out.finish_reason, seen) == ("tool_calls", [21, 21])


async def test_a_schema_beside_free_text_and_after_thinking(models, monkeypatch):
    model, expected = (
        await shared_model(models, "gemma4", context=128),
        await golden(models, "gemma4"),
    )
    prompt, choices = expected["ids"][:24], ["yes", "no"]
    bound, free = await asyncio.gather(
        model.generate(prompt, schema=choices, seed=0),
        model.generate(prompt, max_tokens=9, **GREEDY),
    )
    assert bound.value in choices
    assert free.tokens == expected["greedy"][:9].tolist()
    short = await model.generate(prompt, schema={"type": "string", "minLength": 90}, max_tokens=3)
    with pytest.raises(tablm.IncompleteError, match="after 3 tokens"):
        _ = short.value

    monkeypatch.setattr(model, "chat_template", TEMPLATE + "<|channel>thought\n")
    script = saying(model, "Hm.<channel|>" + "no")
    out = await model.chat().send("Go", schema=choices, temperature=0, processor=script)
    assert (out.thinking, out.value) == ("Hm.", "no")


async def test_log_probabilities_and_perplexity_follow_llama_cpp(models):
    model, expected = await shared_model(models, "llama"), await golden(models, "llama")
    ids, scores = expected["ids"].tolist(), log_softmax(expected["logits"])
    (first,) = (
        await model.generate(ids, max_tokens=1, logprobs=3, seed=0, ignore_eos=True)
    ).logprobs
    assert first.logprob == pytest.approx(scores[-1][first.token], abs=1e-3)
    assert [token for token, _ in first.top] == np.argsort(-scores[-1])[:3].tolist()
    # The goldens hold the last rows, which are what the whole text has over a shorter one.
    whole, start = [(len(x) - 1) * np.log(await model.perplexity(x)) for x in (ids, ids[:-7])]
    assert whole - start == pytest.approx(-scores[range(7), ids[-7:]].sum(), rel=1e-4)


async def test_a_processor_edits_the_logits_and_its_fault_is_its_own(models):
    model, expected = await shared_model(models, "llama"), await golden(models, "llama")
    prompt, greedy = expected["ids"][:24].tolist(), expected["greedy"].tolist()
    options = {"max_tokens": 6, "seed": 1, "repetition_penalty": 1.5, "ignore_eos": True}
    same = await model.generate(prompt, processor=lambda _, logits: logits, **options)
    assert same.tokens == (await model.generate(prompt, **options)).tokens

    def only_even(tokens, logits):
        assert tokens[:24] == prompt
        logits[1::2] = -np.inf

    assert not any(
        t % 2 for t in (await model.generate(prompt, processor=only_even, **options)).tokens
    )
    for processor, fault in (
        (lambda *_: 1 / 0, ZeroDivisionError),
        (lambda *_: [1], tablm.UsageError),
    ):
        with pytest.raises(fault):
            await model.generate(prompt, processor=processor)
    assert (await model.generate(prompt, max_tokens=6, **GREEDY)).tokens == greedy[:6]


async def test_steering_and_the_lens(models):
    model, expected = await shared_model(models, "llama"), await golden(models, "llama")
    assert error(await model.lens(expected["layer.2"]), expected["logits"][-4:]) < 1e-4
    vector = 3 * normal(128)
    await model.steer({2: vector})
    hidden = await model.activations(expected["ids"], last=4)
    out = await model.generate(expected["ids"], max_tokens=1, logprobs=0, **GREEDY)
    await model.steer(None)
    assert error(hidden["layer.2"], expected["layer.2"] + vector) < 1e-4
    assert out.logprobs[0].logprob == pytest.approx(
        log_softmax(hidden["logits"][-1]).max(), abs=1e-3
    )
    assert error(await model.logits(expected["ids"], last=4), expected["logits"][-4:]) < 1e-4
    with pytest.raises(tablm.UsageError, match="128 finite numbers"):
        await model.steer({0: vector[:5]})


HALVE = """@group(0) @binding(0) var<storage, read_write> x: array<i32>;
// @binding(7) var<uniform> in a comment
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] /= 2; }"""


@pytest.mark.targets("chromium", "firefox")
async def test_a_kernel_runs_and_its_errors_name_its_own_line():
    x = np.array([[8, -6, 4]], np.int32)
    assert (await tablm.lab.Kernel(HALVE).run(x, workgroups=2)).tolist() == [[4, -3, 4]]
    with pytest.raises(tablm.ShaderError, match=r"(?s)line 4: .*x\[id.x\] /= two;"):
        await tablm.lab.Kernel(HALVE.replace("/= 2", "/= two")).run(x, workgroups=1)
    with pytest.raises(tablm.UsageError, match="float32"):
        await tablm.lab.Kernel(HALVE).run(np.ones(3), workgroups=1)


MATMUL = """@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
  var sums = vec4f();
  for (var k = 0u; 4u * k < K; k++) {
    for (var i = 0u; i < 4u; i++) { sums[i] += dot(x_quad(id.y, k), w_quad(4u * id.x + i, k)); }
  }
  store_quad(id.y, id.x, sums);
}"""


@fresh
async def test_a_variant_is_checked_and_then_runs_a_model(models, monkeypatch):
    from tablm.ops import variants

    monkeypatch.setattr(variants, "VARIANTS", dict(variants.VARIANTS))
    with pytest.raises(tablm.ShaderError, match="line 7: "):
        await tablm.lab.register_variant("mine", MATMUL.replace("sums);", "sum);"), tile=(8, 32))
    with pytest.raises(tablm.UsageError, match="wrong answer"):
        await tablm.lab.register_variant("mine", MATMUL.replace("+=", "-="), tile=(8, 32))
    await tablm.lab.register_variant("mine", MATMUL, tile=(8, 32))
    model = await tablm.load(f"{models}llama.gguf", precision="exact", context=80)
    await tablm.lab.tune(model, pin={"exact": "mine"})
    expected = await golden(models, "llama")
    assert error(await model.logits(expected["ids"], last=8), expected["logits"]) < 1e-4
    assert "matmul/custom" in await kernels_of(model)
