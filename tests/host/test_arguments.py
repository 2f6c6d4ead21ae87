"""Whatever a public function is given, it works or raises a `tablm.Error`.

The model is on paper. A call that needs a browser ends there with `NoWebGPUError`.
"""

import asyncio
import contextlib
import dataclasses
import inspect
import math
from collections.abc import AsyncIterator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tablm
from tablm.text import tokenizer_from_gguf
from tablm.training import Config, FinetuneConfig
from tests.host import paper_gpu
from tests.host.mutations import seeded
from tests.oracles import small_models

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


async def asynchronous(tokens, logits):
    pass


WORDS = ["", "no", "a\0", "\ud800", "user", "role", "content", "type", "text", "x.gguf", "../"]
NUMBERS = [0, 1, -1, 2, 1.5, 1e39, 2**31, 10**30, math.nan, math.inf, True, False, np.int64(1), 1j]
ARRAYS = [np.array(1), np.zeros((0, 128)), np.ones(3), np.ones((2, 2), int), np.array(["a"])]
OTHERS = [None, b"a", ..., object, len, asynchronous, range(2), frozenset("a"), {1}]
anything = st.recursive(
    st.sampled_from([*WORDS, *NUMBERS, *ARRAYS, *OTHERS]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from([*WORDS, 0, 1, None]), inner, max_size=3)
    ),
    max_leaves=4,
)

GREETING = [{"role": "user", "content": "Hello"}]
SAMPLING = [field.name for field in dataclasses.fields(tablm.Sampling)]
OPTIONS = [*SAMPLING, "seed", "stop", "ignore_eos", "schema", "processor", "logprobs"]
OPTIONS += ["n", "logit_bias", "regex", "grammar", "edit"]
REQUEST = [*OPTIONS, "tools", "tool_choice", "response_format", "stream_options", "top_logprobs"]
REQUEST += ["parallel_tool_calls", "chat_template_kwargs", "continue_final_message", "store"]


def calls(model):
    """Each function, arguments that are sound, and the further options that it takes."""

    async def chat(system=None, thinking=None, tools=None, max_rounds=8, text="Hello"):
        talk = model.chat(system, thinking=thinking, tools=tools, max_rounds=max_rounds)
        await talk.send(text, max_tokens=1)

    def fields(config):
        return [field.name for field in dataclasses.fields(config)]

    ids, own, short = {"ids": [1, 2]}, {"model": model}, {"max_tokens": 1}
    return {
        "generate": (model.generate, {"prompt": "Hello", **short}, OPTIONS),
        "stream": (model.stream, {"prompt": [1], **short}, []),
        "chat": (chat, {}, []),
        "chat_completion": (model.chat_completion, {"messages": GREETING, **short}, REQUEST),
        "logits": (model.logits, ids, []),
        "activations": (model.activations, ids, []),
        "perplexity": (model.perplexity, {"text": [1, 2]}, []),
        "score": (model.score, {"pairs": [("a", [1])]}, []),
        "weight": (model.weight, {"name": "output_norm.weight"}, []),
        "labels": (model.labels, {"prompt": "a"}, []),
        "lens": (model.lens, {"hidden": np.ones(128)}, []),
        "steer": (model.steer, {"vectors": None}, []),
        "use_adapter": (model.use_adapter, {"adapter": None}, []),
        "save": (model.save, {"file_name": "a.gguf"}, []),
        "encode": (model.tokenizer.encode, {"text": "a"}, []),
        "decode": (model.tokenizer.decode, ids, []),
        "examples": (tablm.examples, own | {"source": [GREETING[0]["content"]]}, []),
        "finetune": (tablm.finetune, own, fields(FinetuneConfig)),
        "dataset": (tablm.dataset, {"text": "Call me. " * 9, "vocab_size": 257}, []),
        "pretrain": (tablm.pretrain, {"name": "a"}, fields(Config)),
        "load_adapter": (tablm.load_adapter, own | {"source": "a.gguf"}, []),
        **{
            name: (getattr(tablm, name), {"source": "a.gguf"}, [])
            for name in ("load", "estimate", "load_tokenizer", "import_run")
        },
        "export_run": (tablm.export_run, {"name": "a"}, []),
        "delete_run": (tablm.delete_run, {"name": "a"}, []),
        "probe": (tablm.lab.probe, own, []),
    }


@pytest.fixture
def model(monkeypatch):
    paper_gpu.install(monkeypatch)
    metadata = small_models.build("llama").metadata
    engine = paper_gpu.engine_of("llama", paper_gpu.PaperDevice(is_software=True), context=64)
    template = metadata["tokenizer.chat_template"]
    return tablm.Model("paper", engine, tokenizer_from_gguf(metadata), tablm.Sampling(), template)


@pytest.fixture
def finish():
    async def to_the_end(function, arguments):
        result = function(**arguments)
        result = await result if inspect.isawaitable(result) else result
        return [each async for each in result] if isinstance(result, AsyncIterator) else result

    with asyncio.Runner() as runner:
        yield lambda function, **arguments: runner.run(to_the_end(function, arguments))


def test_any_argument_works_or_raises_a_tablm_error(model, finish, subtests):
    for name, (function, sound, options) in calls(model).items():
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind != each.VAR_KEYWORD] + options

        @settings(seeded, max_examples=10 * len(names))
        @given(st.just((function, sound)), st.sampled_from(names), anything)
        def try_one(call, parameter, value):
            with contextlib.suppress(tablm.Error):
                finish(call[0], **call[1] | {parameter: value})

        with subtests.test(name):
            try_one()


@pytest.mark.parametrize(
    ("name", "wrong", "cause"),
    [
        ("generate", {"schema": {"yes", "no"}}, "list of choices"),
        ("generate", {"processor": asynchronous}, "never be awaited"),
        ("generate", {"ignore_eos": "no"}, "True or False"),
        ("generate", {"logit_bias": {10**6: 1}}, "token id"),
        ("generate", {"logit_bias": {1: math.nan}}, "logit_bias of 1"),
        ("score", {"pairs": ("a", "b")}, "pair, not str"),
        ("load", {"kv": "Q4_0"}, "kv must be"),
        ("chat", {"thinking": "no"}, "True or False"),
        ("lens", {"hidden": [[1.0] * 128, [1.0]]}, "different lengths"),
        ("steer", {"vectors": {0: np.full(128, 1e39)}}, "infinity"),
        ("steer", {"vectors": {3: np.ones(128)}}, "layer"),
        ("load", {"cache": "no"}, "True or False"),
        ("load", {"low_memory": "no"}, "low_memory"),
        ("dataset", {"progress": asynchronous}, "never be awaited"),
        ("finetune", {"skip_long": "no"}, "skip_long"),
    ],
)
def test_what_would_be_misread_is_refused(model, finish, name, wrong, cause):
    function, sound, _ = calls(model)[name]
    with pytest.raises(tablm.UsageError, match=cause):
        finish(function, **sound | wrong)
