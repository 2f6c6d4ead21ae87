"""Trying the current run's model on a text, even while it trains."""

from __future__ import annotations

from typing import Any

import tablm
from tablm.app.figures import read_number
from tablm.app.panel import Panel

MOST_TOKENS = 120


class PromptPanel(Panel):
    name = "prompt"
    _prompt = _text = ""
    _run: tablm.Run | None = None

    def state(self) -> dict[str, Any]:
        if self._run is not self.session.run:
            self.stop()
            self._run, self._prompt, self._text, self.error = self.session.run, "", "", None
        return {"prompt": self._prompt, "text": self._text}

    async def write(self, prompt: str, temperature: str) -> None:
        with self.job():
            model = self.session.require_run().model
            options: dict[str, Any] = {}
            if temperature.strip():
                options["temperature"] = read_number("temperature", temperature)
            length = len(model.tokenizer.encode(prompt, bos=model.tokenizer.adds_bos))
            if length >= model.context:
                raise tablm.ContextFullError(
                    f"The prompt has {length:,} tokens, which leaves no room in this model's "
                    f"context of {model.context:,}. Shorten it."
                )
            room = min(MOST_TOKENS, model.context - length)
            stream = model.stream(prompt, max_tokens=room, **options)
            self._prompt, self._text = prompt, ""
            self.draw()
            async for text in stream:
                self._text += text
                self.draw()
