"""Recording the tokens of a reply in the Chat tab, which may go on from those of another."""

from typing import Any

import tablm
from tablm.app.drawn_tokens import ALTERNATIVES, DrawnTokens
from tablm.text.schemas.targets import CONSTRAINTS


class TokenRecorder:
    """`options` are to be the reply's, and `thinking` is the setting to write it under."""

    def __init__(
        self,
        model: tablm.Model,
        thinking: str,
        scripted: dict[str, Any],
        start: dict[str, Any] | None,
    ) -> None:
        self._model = model
        self._start = DrawnTokens.start_for(model, **start) if start else None
        self._has_ended = bool(self._start and self._start.has_ended)
        self.thinking = self._start.thinking if self._start else thinking
        self.options: dict[str, Any] = {}
        # Ranking would slow a constraint, whose forced tokens otherwise need no step.
        if not scripted.keys() & {"logprobs", *CONSTRAINTS}:
            self.options["logprobs"] = ALTERNATIVES
        if self._has_ended:
            self.options["max_tokens"] = 0

    def begin(self, stream: tablm.Reply | tablm.Stream) -> str:
        """Gives the start of the answer."""
        return stream.start_with(self._start.said) if self._start else ""

    def fields(self, stream: tablm.Reply | tablm.Stream) -> dict[str, Any]:
        """For the finished turn."""
        draws = stream.draws if self.options else []
        if not (draws or self._start):
            return {}
        packed = DrawnTokens.of(draws, self._model, self.thinking, self._start).pack()
        return {"tokens": packed} | ({"ending": None, "figures": []} if self._has_ended else {})
