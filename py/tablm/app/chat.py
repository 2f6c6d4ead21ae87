"""Replies from the current model. The page keeps the conversations."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import tablm
from tablm.app.chat_pictures import ChatPictures, is_picture
from tablm.app.conversation import EMBEDDER_MB, THINKING, Conversation, Turn
from tablm.app.figures import size
from tablm.app.panel import Panel
from tablm.app.session import Session, full_name
from tablm.browser import JsValue

if TYPE_CHECKING:
    from tablm.app.chat_documents import ChatDocuments
    from tablm.app.chat_tokens import TokenRecorder

ENDINGS = {
    "length": "Reached max tokens",
    "context": "Cut short: the context is full",
    "cancelled": "Stopped",
    None: "Cut short by an error",
}
INTERRUPTED = "Cut short by a reload"
DRAW_SECONDS = 0.03  # tokens can come far faster than frames


class ChatPanel(Panel):
    name = "chat"
    shows_warnings = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._chat: tablm.Chat | None = None  # kept, as compiling a template takes a while
        self._chat_key: object = None
        self._wanted_context: dict[str, int] | None = None  # after the last one was full
        self._pictures = ChatPictures(functools.partial(self.emit, "wanted"))
        self._late_documents: ChatDocuments | None = None
        self._progress: dict[str, Any] | None = None
        session.on_model_change.append(self._leave_model)

    def state(self) -> dict[str, Any]:
        model = self.session.model
        return {
            "model": full_name(model) if model else None,
            "sampling": asdict(model.sampling) if model else {},
            "canThink": bool(model and "enable_thinking" in (model.chat_template or "")),
            "plain": bool(model and _only_continues(model)),
            "embedders": EMBEDDER_MB,
            "wantedContext": self._wanted_context,
            "progress": self._progress,
            "warnings": self.warnings,
        }

    def settings_for(self, system: object = None, thinking: object = None) -> dict[str, str]:
        """The Settings of a script's new conversation."""
        if not isinstance(system, str | None) or not isinstance(thinking, bool | None):
            raise tablm.UsageError("system must be a string, and thinking true or false.")
        choice = next(name for name, value in THINKING.items() if value is thinking)
        return {"system": system or "", "thinking": choice}

    def dismiss(self) -> None:
        super().dismiss()
        self._wanted_context, self.warnings = None, []

    @property
    def _documents(self) -> ChatDocuments:
        from tablm.app.chat_documents import ChatDocuments

        self._late_documents = self._late_documents or ChatDocuments(self._show)
        return self._late_documents

    async def attach(self, files: list[JsValue], settings: dict[str, str]) -> list[dict[str, Any]]:
        """The pictures and documents, each with its place. The others are named in the error."""
        opened, refusals = [], []
        for place, file in enumerate(files):
            try:
                if await is_picture(file):
                    read = await self._pictures.attach(file)
                else:
                    read = await self._documents.attach(file, self.session.model, settings)
                opened.append({"place": place, **read})
            except tablm.Error as error:
                refusals.append(str(error))
            finally:
                self._show(None)
        self.error, self._wanted_context = " ".join(refusals) or None, None
        return opened

    def supply(self, digest: str, file: JsValue | None) -> None:
        self._pictures.supply(digest, file)

    def tokens(self, packed: str) -> list[dict[str, Any]]:
        from tablm.app.drawn_tokens import DrawnTokens

        return DrawnTokens.unpack(packed).view()

    async def send(
        self,
        asked: Turn,
        before: list[Turn],
        settings: dict[str, str],
        labels: dict[str, str],
        scripted: dict[str, Any] | None,
        start: dict[str, Any] | None,
    ) -> dict[str, Any] | None:
        """The completion. Meanwhile the event `turn` has the fields of the reply so far."""
        from tablm.app.chat_tokens import TokenRecorder

        with self.job():
            self._wanted_context, model = None, self.session.require_model()
            if not isinstance(scripted, dict | None):
                raise tablm.UsageError(f"send takes an object of options, not {scripted!r:.40}.")
            scripted = scripted or {}
            for name in scripted.keys() & {"images", "progress"}:  # the panel's own to give
                raise tablm.UsageError(f"send has no option {name!r}.")
            plain = asked["plain"]
            conversation = Conversation([] if plain else before, settings, labels)
            with self._advising(model, conversation, scripted, plain=plain):
                recorder = TokenRecorder(model, settings.get("thinking", ""), scripted, start)
                options = {**conversation.options(), **scripted, **recorder.options}
                asked, fields = await self._with_documents(model, conversation, asked)
                stream = await self._begin(model, conversation, asked, recorder.thinking, options)
                await self._write(model, stream, recorder, fields)
            reply = (
                replace(stream.completion, logprobs=[]) if recorder.options else stream.completion
            )
            return {key: each for key, each in asdict(reply).items() if key != "_parse"}
        return None

    @contextlib.contextmanager
    def _advising(
        self,
        model: tablm.Model,
        conversation: Conversation,
        scripted: dict[str, Any],
        *,
        plain: bool,
    ) -> Iterator[None]:
        """Rewords errors for the page, which offers a larger context if the model has one."""
        try:
            yield
        except tablm.ContextFullError as error:
            cause = str(error).partition(". ")[0].rstrip(".")
            counted = re.match(r"The prompt has ([\d,]+)", cause)
            used = int(counted[1].replace(",", "")) if counted else model.context
            self._wanted_context = {"least": used + 1, "ample": 1 << (used * 3 // 2).bit_length()}
            advice = "Shorten the message, or start a new chat." if counted else "Start a new chat."
            if plain and not counted:
                return  # where a plain text is expected to end
            if plain:
                advice = "Shorten the text."
            elif "pictures" in cause:
                advice = f"Lower {conversation.labels['image_tokens']}, or start a new chat."
            raise tablm.ContextFullError(f"{cause}.", advice=advice) from None
        except tablm.Error as error:
            error.args = (conversation.in_the_forms_words(str(error), scripted),)
            raise

    async def _with_documents(
        self, model: tablm.Model, conversation: Conversation, asked: Turn
    ) -> tuple[Turn, dict[str, Any]]:
        """Puts them into the questions. Gives the new one, and the fields that its reply gains."""
        if not any(turn["documents"] for turn in (*conversation.turns, asked)):
            return asked, {}
        self.emit("turn", {"model": full_name(model)})  # the question shows during a search
        try:
            turns, passages = await self._documents.put_into(model, conversation, asked)
        finally:
            self._show(None)
        *conversation.turns, asked = turns
        return asked, {"passages": passages} if passages else {}

    async def _begin(
        self,
        model: tablm.Model,
        conversation: Conversation,
        asked: Turn,
        thinks: str,
        options: dict[str, Any],
    ) -> tablm.Reply | tablm.Stream:
        known = await self._pictures_for(model, [*conversation.turns, asked])
        images = [known[each["digest"]] for each in asked["pictures"]]
        options = options | {"images": images or None, "progress": self._show_bytes}
        if asked["plain"]:
            return model.stream(asked["question"], **options)
        thinking = THINKING[thinks]
        if self._chat is None or self._chat_key != (model.chat_template, thinking):
            self._chat = model.chat(thinking=thinking)
            self._chat_key = model.chat_template, thinking
        self._chat.messages = conversation.messages(known, options.get("image_tokens"))
        return self._chat.stream(asked["question"], **options)

    async def _pictures_for(self, model: tablm.Model, turns: list[Turn]) -> dict[str, Any]:
        needed = [each for turn in turns for each in turn["pictures"]]
        if needed and not await model.sees():
            way = "remove the picture" if needed == turns[-1]["pictures"] else "start a new chat"
            raise tablm.UsageError(
                f"{model.name} cannot see pictures. Load a model that can, such as smolvlm-256m or "
                f"gemma-4-e2b, or {way}. If this one has an mmproj file, open the two together."
            )
        return await self._pictures.only(needed)

    def _show_bytes(self, done: int, total: int) -> None:
        text = f"Loading the model's part for pictures: {size(done)} of {size(total)}"
        self._show(text if done < total else None, done / total)

    def _show(self, text: str | None, fraction: float | None = None) -> None:
        self._progress = {"text": text, "fraction": fraction} if text else None
        self.draw()

    async def _write(
        self,
        model: tablm.Model,
        stream: tablm.Reply | tablm.Stream,
        recorder: TokenRecorder,
        fields: dict[str, Any],
    ) -> None:
        chatting = stream if isinstance(stream, tablm.Reply) else None
        fields |= {"model": full_name(model), "ending": INTERRUPTED}  # until it ends
        context = model.context
        pieces = [recorder.begin(stream)]
        timer: asyncio.TimerHandle | None = None

        def catch_up() -> None:
            nonlocal timer
            timer, thinking = None, chatting.thinking if chatting else ""
            self.emit("turn", fields | {"thinking": thinking, "answer": "".join(pieces)})

        def draw_soon() -> None:
            nonlocal timer
            timer = timer or asyncio.get_running_loop().call_later(DRAW_SECONDS, catch_up)

        if chatting:
            chatting.on_thinking = draw_soon
        catch_up()
        try:
            async for piece in stream:
                pieces.append(piece)
                draw_soon()
        finally:
            if timer:
                timer.cancel()
            if chatting:
                chatting.on_thinking = None  # that cycle would keep a dropped model
            self._progress, reply = None, stream.completion
            if reply.text or reply.thinking or reply.finish_reason not in ("cancelled", None):
                fields |= {"thinking": reply.thinking, "answer": reply.text, "finished": True}
                fields["ending"] = ENDINGS.get(reply.finish_reason)
                fields["figures"] = _figures(reply.stats, context)
                self.emit("turn", fields | recorder.fields(stream))

    def _leave_model(self) -> None:
        self.stop()
        self.dismiss()
        self._chat = None
        if self._late_documents:
            self._late_documents.search.release()


def _only_continues(model: tablm.Model) -> bool:
    from tablm.models.recipe import recipe_of

    recipe = recipe_of(model.engine.network)  # an embedding model has no template either
    return not (model.chat_template or recipe.bidirectional or recipe.pooling)


def _figures(stats: tablm.Stats, context: int) -> list[str]:
    speed = stats.decode_tokens_per_second
    accepted, drafted = stats.accepted_tokens, stats.drafted_tokens
    return [
        f"{stats.first_token_seconds:,.2f} s to first token",
        *([f"{speed:,.1f} tokens/s"] if speed else []),
        *([f"{accepted:,} of {drafted:,} drafted tokens accepted"] if drafted else []),
        f"context {stats.prompt_tokens + stats.generated_tokens:,} of {context:,}",
    ]
