"""One file adds an architecture for every use: new_models/scaled.py."""

from pathlib import Path

import pytest

import tablm
from tests.browser.remote import loads_right
from tests.browser.runs import downloaded, picked
from tests.browser.support import error

# The weights of llama-mix are scaled to undo these, so its golden holds only if each is applied.
SETTINGS = {
    "embedding_multiplier": ("embedding_scale", 4.0),
    "residual_multiplier": ("residual_scale", 0.5),
    "attention_multiplier": ("attention.scale", 0.25),
    "logits_scaling": ("logit_scale", 0.25),
}
GAINS = {
    ("token_embd", "embed_tokens"): 0.25,
    ("attn_output", "o_proj", "ffn_down", "down_proj"): 2,
    ("attn_q", "q_proj"): 0.5,
}


def undone(name, values):
    return values * next((gain for ends, gain in GAINS.items() if name[:-7].endswith(ends)), 1)


@pytest.fixture(scope="module")
def scaled(tmp_path_factory):
    from tests.oracles import folders, small_models

    folder, llama = tmp_path_factory.mktemp("scaled"), small_models.build("llama-mix")
    keys = {k.replace("llama.", "scaled.", 1): v for k, v in llama.metadata.items()}
    keys |= {f"scaled.{key}": value for key, value in SETTINGS.values()}
    keys |= {"general.architecture": "scaled"}
    tensors = {name: undone(name, tensor.values()) for name, tensor in llama.tensors.items()}
    small_models.write("llama-mix", folder / "scaled.gguf", keys, tensors)

    saved = folders.expected()["models"]["llama-mix"]
    config = saved["config"] | {key: value for key, (_, value) in SETTINGS.items()}
    tensors = {
        name: undone(name, folders.weight("llama-mix", name).reshape(shape)).copy()
        for name, shape in saved["shapes"].items()
    }
    config |= {"model_type": "scaled"}
    folders.write("llama-mix", folder / "folder", config, tensors=tensors)
    return folder


async def test_from_a_gguf_and_a_folder_and_with_an_adapter(scaled, models, monkeypatch):
    with pytest.raises(tablm.UnsupportedError, match="architecture 'scaled'"):
        await tablm.load(f"{scaled}scaled.gguf")
    one_more = [*tablm.models.__path__, str(Path(__file__).with_name("new_models"))]
    monkeypatch.setattr(tablm.models, "__path__", one_more)
    from_gguf = await loads_right(f"{scaled}scaled.gguf", models, "llama-mix")
    from_folder = await loads_right(f"{scaled}folder/", models, "llama-mix")

    ids, settings = [5, 9, 200, 31], {"rank": 2, "context": 16, "targets": ["q_proj", "ffn_down"]}
    run = await tablm.finetune(from_folder, ["the cat sat"], learning_rate=0.01, **settings)
    losses = await run.train(6)
    assert losses[-1] < losses[0] - 0.1
    tuned, adapter = await run.model.logits(ids), await run.adapter()
    assert error(await from_gguf.logits(ids), tuned) > 0.01
    for kind in "zip", "gguf":  # the two files order the rows of q differently
        name, content = await downloaded(adapter.save(f"mine.{kind}"))
        await tablm.load_adapter(from_gguf, picked(content, name))
        assert error(await from_gguf.logits(ids), tuned) < 1e-4
    await run.close()
