"""What the page calls. Each panel here keeps the state that its namesake in web/panels/ draws."""

import functools
import json
from collections.abc import Callable
from typing import Any

from tablm.app import event_loop
from tablm.app.chat import ChatPanel
from tablm.app.compare import ComparePanel
from tablm.app.device import DevicePanel
from tablm.app.lab import LabPanel
from tablm.app.lessons import LessonsPanel
from tablm.app.panel import route_warnings
from tablm.app.picker import PickerPanel
from tablm.app.prompt import PromptPanel
from tablm.app.repl import ReplPanel
from tablm.app.session import Session
from tablm.app.shelf import ShelfPanel
from tablm.app.train import TrainPanel
from tablm.browser import JsValue, scope
from tablm.javascript import from_js

PANELS = (
    DevicePanel,
    PickerPanel,
    ChatPanel,
    TrainPanel,
    ShelfPanel,
    PromptPanel,
    LessonsPanel,
    ComparePanel,
    LabPanel,
    ReplPanel,
)


class App:
    """`post` sends the page an event as JSON. `namespace` holds the REPL's globals."""

    def __init__(self, post: Callable[[str], None], namespace: dict[str, Any]) -> None:
        event_loop.install()
        route_warnings()
        self._session = Session(post, namespace)
        self._panels = {panel.name: panel(self._session) for panel in PANELS}
        self._session.refresh()

    async def call(self, panel: str, action: str, arguments: JsValue) -> JsValue:
        """Carry out a call from the page, and give its outcome."""
        if panel == "module":
            return await self._module.call(action, *from_js(arguments))
        outcome = await self._panels[panel].call(action, *from_js(arguments))
        return scope().JSON.parse(json.dumps(outcome))

    @functools.cached_property
    def _module(self) -> Any:
        from tablm.app.module import Module  # only for web/tablm.js

        return Module(self._session)
