"""A conversation with the current model. It carries over when the model changes."""

import asyncio
import functools
import time
from dataclasses import asdict
from typing import Any

import tablm
from tablm.app.chat_pictures import ChatPictures
from tablm.app.conversation import THINKING, Attachment, Conversation, Turn
from tablm.app.figures import size
from tablm.app.panel import Panel
from tablm.app.session import Session, full_name
from tablm.browser import JsValue

ENDINGS = {
    "length": "Reached max tokens",
    "context": "Cut short: the context is full",
    "cancelled": "Stopped",
    None: "Cut short by an error",
}
INTERRUPTED = "Cut short by a reload"
DRAW_SECONDS = 0.03  # tokens can come far faster than frames
KEEP_SECONDS = 1.0


class ChatPanel(Panel):
    name = "chat"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._conversation = Conversation()
        self._chat: tablm.Chat | None = None  # kept, as compiling a template takes a while
        self._chat_key: object = None
        self._writing: Turn | None = None
        self._kept_at = 0.0
        self._pictures = ChatPictures(functools.partial(self.emit, "wanted"))
        self._progress: dict[str, Any] | None = None
        session.on_model_change.append(self._leave_model)

    def state(self) -> dict[str, Any]:
        model = self.session.model
        return {
            "model": full_name(model) if model else None,
            "sampling": asdict(model.sampling) if model else {},
            "canThink": bool(model and "enable_thinking" in (model.chat_template or "")),
            "turns": [self._drawn_turn(turn) for turn in self._conversation.turns],
            "progress": self._progress,
        }

    def restore(self, stored: str) -> None:
        self._conversation = Conversation.from_json(stored)
        self.emit("settings", self._conversation.settings)

    def configure(self, name: str, typed: str) -> str:
        """Gives `typed` back, by which the page knows that it has arrived."""
        self._conversation.settings[name] = typed
        self._keep()
        return typed

    def begin(self, system: object = None, thinking: object = None) -> None:
        """A new conversation for a script, whatever the form held."""
        if not isinstance(system, str | None) or not isinstance(thinking, bool | None):
            raise tablm.UsageError("system must be a string, and thinking true or false.")
        choice = next(name for name, value in THINKING.items() if value is thinking)
        self._conversation.settings = {"system": system or "", "thinking": choice}
        self.emit("settings", self._conversation.settings)
        self.reset()

    def reset(self) -> None:
        self.stop()
        self._conversation, self.error = Conversation([], self._conversation.settings), None
        self._keep()

    async def attach(self, files: list[JsValue]) -> list[dict[str, Any]]:
        """Those that are pictures, each with its place. The others are named in the error."""
        opened, refusals = [], []
        for place, file in enumerate(files):
            try:
                opened.append({"place": place, **await self._pictures.attach(file)})
            except tablm.Error as error:
                refusals.append(str(error))
        self.error = " ".join(refusals) or None
        return opened

    def supply(self, digest: str, file: JsValue | None) -> None:
        self._pictures.supply(digest, file)

    async def send(
        self,
        text: str,
        options: dict[str, Any] | None = None,
        place: int | None = None,
        pictures: list[Attachment] | None = None,
    ) -> dict[str, Any] | None:
        """The reply, or None if none began. It replaces the turns from `place` on."""
        conversation, turn = self._conversation, Turn(text, "", ending=INTERRUPTED)  # until it ends
        with self.job():
            model = self.session.require_model()
            if not isinstance(options, dict | None):
                raise tablm.UsageError(f"send takes an object of options, not {options!r:.40}.")
            turn.model, before = full_name(model), conversation.turns
            place = len(before) if place is None else place
            turn.pictures, options = pictures or [], {**conversation.options(), **(options or {})}
            for name in options.keys() & {"images", "progress"}:  # the panel's own to give
                raise tablm.UsageError(f"send has no option {name!r}.")
            known = await self._pictures_for(model, [*before[:place], turn])
            messages = conversation.messages(place, known, options.get("image_tokens"))
            chat = self._resume(model, messages)
            images = [known[each["digest"]] for each in turn.pictures]
            stream = chat.stream(text, images=images, progress=self._show_bytes, **options)
            conversation.turns = [*before[:place], turn]
            if place == len(before):  # old turns stay stored until there is something better
                self._keep()
            try:
                await self._write(turn, stream, model.context)
            finally:
                reply = stream.completion
                if not (reply.text or reply.thinking) and reply.finish_reason in (
                    "cancelled",
                    None,
                ):
                    conversation.turns = before
                self._keep(new_reply=conversation.turns is not before)
        if not any(each is turn for each in conversation.turns):
            return None
        return {key: value for key, value in asdict(stream.completion).items() if key != "_parse"}

    async def _pictures_for(self, model: tablm.Model, turns: list[Turn]) -> dict[str, Any]:
        needed = [each for turn in turns for each in turn.pictures]
        if needed and not await model.sees():
            way = "remove the picture" if needed == turns[-1].pictures else "start a new chat"
            raise tablm.UsageError(
                f"{model.name} cannot see pictures. Load a model that can, such as smolvlm-256m or "
                f"gemma-4-e2b, or {way}. If this one has an mmproj file, open the two together."
            )
        return await self._pictures.only(needed)

    def _show_bytes(self, done: int, total: int) -> None:
        text = f"Loading the model's part for pictures: {size(done)} of {size(total)}"
        self._progress = {"text": text, "fraction": done / total} if done < total else None
        self.draw()

    def _resume(self, model: tablm.Model, messages: list[dict[str, Any]]) -> tablm.Chat:
        thinking = THINKING[self._conversation.settings.get("thinking", "")]
        if self._chat is None or self._chat_key != (model.chat_template, thinking):
            self._chat = model.chat(thinking=thinking)
            self._chat_key = model.chat_template, thinking
        self._chat.messages = messages
        return self._chat

    async def _write(self, turn: Turn, stream: tablm.Reply, context: int) -> None:
        pieces: list[str] = []
        timer: asyncio.TimerHandle | None = None

        def catch_up() -> None:
            nonlocal timer
            timer = None
            turn.thinking, turn.answer = stream.thinking, "".join(pieces)
            self.emit("turn", self._drawn_turn(turn))
            if time.perf_counter() - self._kept_at > KEEP_SECONDS:
                self._keep(new_reply=True)

        def draw_soon() -> None:
            nonlocal timer
            timer = timer or asyncio.get_running_loop().call_later(DRAW_SECONDS, catch_up)

        self._writing, stream.on_thinking = turn, draw_soon
        self.session.refresh()
        try:
            async for piece in stream:
                pieces.append(piece)
                draw_soon()
        finally:
            if timer:
                timer.cancel()
            stream.on_thinking = None  # it refers back, and that cycle would keep a dropped model
            self._writing, self._progress, reply = None, None, stream.completion
            turn.ending = ENDINGS.get(reply.finish_reason)
            turn.figures = _figures(reply.stats, context)
            turn.thinking, turn.answer = reply.thinking, reply.text

    def _drawn_turn(self, turn: Turn) -> dict[str, Any]:
        writing = turn is self._writing
        return {**vars(turn), "ending": None if writing else turn.ending, "writing": writing}

    def _keep(self, *, new_reply: bool = False) -> None:
        """Python has no storage that is written in time for a reload, so the page keeps it."""
        self._kept_at = time.perf_counter()
        self.emit("keep", {"text": self._conversation.to_json(), "newReply": new_reply})

    def _leave_model(self) -> None:
        self.stop()
        self._chat = self.error = None


def _figures(stats: tablm.Stats, context: int) -> list[str]:
    speed = stats.decode_tokens_per_second
    accepted, drafted = stats.accepted_tokens, stats.drafted_tokens
    return [
        f"{stats.first_token_seconds:,.2f} s to first token",
        *([f"{speed:,.1f} tokens/s"] if speed else []),
        *([f"{accepted:,} of {drafted:,} drafted tokens accepted"] if drafted else []),
        f"context {stats.prompt_tokens + stats.generated_tokens:,} of {context:,}",
    ]
