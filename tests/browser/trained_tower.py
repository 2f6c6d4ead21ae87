"""The trained SmolVLM. A software GPU needs minutes for its tower, so this runs only by name.

python3 build/dev.py test tests/browser/trained_tower.py
"""

import shutil

import pytest

import tablm
from tests.browser.test_towers import expected_of, files  # noqa: F401
from tests.oracles import towers


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    from huggingface_hub import snapshot_download

    from tests.oracles import cache

    wanted = {"revision": towers.REAL_REVISION, "allow_patterns": ["*.json", "model.safetensors"]}
    try:
        source = snapshot_download(towers.REAL, **wanted)
    except Exception as failure:  # the client has no one base class for network failures
        cache.unavailable(f"cannot download {towers.REAL}: {failure!r}")
    return shutil.copytree(source, tmp_path_factory.mktemp("real") / "SmolVLM")


@pytest.mark.targets("chromium")
@pytest.mark.timeout(600)
async def test_the_trained_smolvlm_answers_as_in_transformers(files, smolvlm):  # noqa: F811
    model, expected = (
        await tablm.load(smolvlm, cache=False, context=96),
        await expected_of(files, "real"),
    )
    options = {"image_tokens": 64, "temperature": 0, "max_tokens": towers.REAL_TOKENS}
    out = await model.chat().send(towers.QUESTION, images=[towers.red_circle()], **options)
    *answer, end = expected["greedy"].tolist()  # transformers keeps the token that stops it
    assert out.stats.prompt_tokens == expected["prompt_tokens"]
    assert (out.tokens, out.finish_reason) == (answer, "stop")
    assert end in model.tokenizer.stop_ids
    model.close()
