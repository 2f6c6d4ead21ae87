"""The Python half of web/tablm.js."""

import functools
import inspect
import itertools
from typing import Any

import tablm
from tablm import browser, javascript
from tablm.app.panel import checked_options
from tablm.app.session import Session
from tablm.serving import routes
from tablm.serving.calls import Calls


class Module:
    """Each action takes its call's number first. JavaScript knows a model by a number too."""

    name = "module"

    def __init__(self, session: Session) -> None:
        self._namespace = session.namespace
        self._calls = Calls(functools.partial(session.emit, self.name, "parts"))
        self._models: dict[int, tablm.Model] = {}
        self._numbers = itertools.count(1)

    async def call(self, action: str, number: int, page: str, *arguments: Any) -> browser.JsValue:
        async def work() -> browser.JsValue:
            return javascript.to_js(await getattr(self, action)(number, *arguments))

        browser.scope().tablmPage = page  # where relative URLs start
        return browser.to_js(await self._calls.run(number, work()))

    async def cancel(self, _: int, number: int) -> None:
        self._calls.cancel(number)

    async def load(self, number: int, source: object, options: object) -> dict[str, Any]:
        return self._described(await self._with_options(number, tablm.load, [source], options))

    async def create(self, number: int, model: int, route: str, request: object) -> object:
        send = functools.partial(self._calls.send, number)
        return await routes.answer(self._model(model), route, request, send, may_fetch=True)

    async def encode(self, number: int, model: int, name: str, given: Any, options: Any) -> Any:
        """`embed` or `rerank`."""
        return await self._with_options(number, getattr(self._model(model), name), given, options)

    async def close(self, _: int, model: int) -> None:
        if model in self._models:
            self._models.pop(model).close()

    async def python(self, _: int, code: object, values: Any, models: dict[str, int]) -> object:
        from pyodide.code import eval_code_async

        if not isinstance(code, str):
            raise tablm.UsageError(f"python takes a text of code, not {code!r:.40}.")
        self._namespace.update(values, **{name: self._model(at) for name, at in models.items()})
        value = await eval_code_async(code, self._namespace)
        is_model = isinstance(value, tablm.Model)
        return {"model": self._described(value)} if is_model else {"value": value}

    async def _with_options(self, number: int, function: Any, given: Any, options: object) -> Any:
        names = list(inspect.signature(function).parameters)[len(given) :]
        options = checked_options(function.__name__, options, names)
        return await function(*given, progress=self._calls.progress(number), **options)

    def _model(self, number: int) -> tablm.Model:
        if number not in self._models:
            raise tablm.UsageError("This model is closed. Load it again.")
        return self._models[number]

    def _described(self, model: tablm.Model) -> dict[str, Any]:
        self._models[number := next(self._numbers)] = model
        facts = {"name": model.name, "context": model.context, "notes": model.notes}
        return {"number": number, **facts}
