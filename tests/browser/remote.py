"""Directing the stand-in Hub of tests/harness/hub.py from the browser."""

import json

import tablm
from tablm import browser
from tablm.loading import weights
from tablm.storage import http, hub, threads
from tests.browser.support import error, fetch, golden

CHUNK = 200_000  # the small Llama has 1.9 MB


class Remote:
    @classmethod
    async def open(cls, url, monkeypatch, files, **state):
        """With an empty cache, small chunks and quick retries."""
        monkeypatch.setattr(hub, "HUB", url)
        monkeypatch.setattr(http, "RETRY_DELAYS", (0.01,) * len(http.RETRY_DELAYS))
        monkeypatch.setattr(weights, "REQUEST_BYTES", CHUNK)
        monkeypatch.setattr(threads, "WORTH_A_THREAD", CHUNK // 2)
        for cached in await tablm.cached_models():
            await tablm.delete_cached_model(cached)
        remote = cls()
        remote.url = url
        await remote.set(files=files, **state)
        return remote

    async def set(self, **state):
        """Gives the requests since the last call."""
        from pyodide.http import pyfetch

        reply = await pyfetch(f"{self.url}/control", method="POST", body=json.dumps(state))
        answer = await reply.json()
        self.cdn = answer["cdn"]
        return answer["log"]

    async def sent(self, **state):
        """The bytes of files since the last call."""
        return sum(entry["bytes"] for entry in await self.set(**state))


async def distance(model, models, name="llama"):
    expected = await golden(models, name)
    return error(await model.logits(expected["ids"], last=8), expected["transformers_logits"])


async def loads_right(source, models, name="llama", **options):
    model = await tablm.load(source, **{"precision": "exact", **options})
    assert await distance(model, models, name) < 1e-4
    return model


async def picked(folder, *paths):
    """As the array that the page passes on."""
    files = [
        browser.scope().File.new(browser.to_js([await fetch(folder + p)]), p.rpartition("/")[2])
        for p in paths
    ]
    return browser.to_js(files)
