"""The half of `tablm api` that runs in the browser. It sends the host JSON: see `tab.py`."""

import functools
import json
from typing import Any

import tablm
from tablm import browser
from tablm.loading.load import SharedContext
from tablm.serving import routes
from tablm.serving.calls import Calls

_models: list[tablm.Model] = []


def _post(kind: str, content: object) -> None:
    browser.scope().tablmPost(json.dumps({kind: content}, separators=(",", ":")))


_calls = Calls(functools.partial(_post, "parts"))


async def load(source: str, options: dict[str, Any]) -> dict[str, Any]:
    if options.get("context"):
        options["context"] = SharedContext(options["context"])

    async def work() -> dict[str, object]:
        model = await tablm.load(source, progress=_calls.progress(0), **options)
        if any(each.name == model.name for each in _models):
            model.name += f"-{len(_models) + 1}"
        _models.append(model)
        return {"name": model.name, "context": model.context}

    return await _calls.run(0, work())


async def request(number: int, model: int, route: str, body: object) -> None:
    send = functools.partial(_calls.send, number)
    work = routes.answer(_models[model], route, body, send, may_fetch=False)
    _post("outcome", [number, await _calls.run(number, work)])


async def cancel(number: int) -> None:
    _calls.cancel(number)
