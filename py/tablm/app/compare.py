"""The base model's reply and the tuned one's, side by side, or a classifier's labels."""

from __future__ import annotations

import contextlib
from typing import Any

import tablm
from tablm.app.panel import Panel
from tablm.tasks import together

MOST_TOKENS = 200
MOST_LABELS = 5


class ComparePanel(Panel):
    name = "compare"
    _run: tablm.Run | None = None
    _replies: tuple[str, ...] = ()

    def state(self) -> dict[str, Any]:
        if self._run is not self.session.run:
            self.stop()
            self._run, self._replies, self.error = self.session.run, (), None
        run = self._run
        classifies = run and isinstance(run, tablm.training.FinetuningRun) and run.config.labels
        return {"replies": list(self._replies), "classifies": bool(classifies)}

    async def ask(self, prompt: str) -> None:
        with self.job():
            run = self.session.require_run()
            if not isinstance(run, tablm.training.FinetuningRun):
                raise tablm.UsageError("Only a fine-tuning run has a base model to compare with.")
            if run.config.labels:
                likeliest = [*(await run.model.classify(prompt)).probabilities.items()]
                lines = (f"{label}: {chance:.1%}" for label, chance in likeliest[:MOST_LABELS])
                self._replies = "", "\n".join(lines)
                return
            first = run.data.examples.lessons[0].example.messages[:1]
            system = next((each["content"] for each in first if each["role"] == "system"), None)
            texts = ["", ""]

            async def write(side: int, model: tablm.Model) -> None:
                start = model.chat(system).stream if first and model.chat_template else model.stream
                async for text in start(prompt, max_tokens=MOST_TOKENS, temperature=0):
                    texts[side] += text
                    self._replies = tuple(texts)
                    self.draw()

            self._replies = tuple(texts)
            # Not `run.base`, which the chat may be using with an adapter.
            tuned = run.model
            with contextlib.closing(run.untuned_model()) as untuned:
                await together(write(0, untuned), write(1, tuned))
