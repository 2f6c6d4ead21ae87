"""A loaded model, as users hold it."""

import asyncio
import contextlib
import functools
import math
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import replace
from typing import Any, overload

from tablm.arguments import Progress, check_progress, flag, in_order
from tablm.engine import Engine
from tablm.engine.adapter import Adapter
from tablm.engine.sampling import Sampling
from tablm.errors import TemplateError, UsageError, check_range, shown
from tablm.generation import scoring
from tablm.generation.chat import Chat
from tablm.generation.drafters import SmallerModel, choose_drafter
from tablm.generation.embedding import EmbeddingModel
from tablm.generation.open_model import Edits, Prompt, refuse_tower_points
from tablm.generation.openai_shape import Exchange
from tablm.generation.points import split_edits
from tablm.generation.request import MOST_TOP, Request, each_choice, reusable
from tablm.generation.saving import save
from tablm.generation.scoring import Job, Score
from tablm.generation.stream import Completion, LaterPrompt, Stream, TokenSource
from tablm.generation.turns import Switches, Tools, Turns, has_any
from tablm.models.recipe import recipe_of, wrong_use
from tablm.tasks import together
from tablm.text import Tokenizer
from tablm.text.schemas import Guides
from tablm.text.template import ChatTemplate

MOST_BEGUN = 128  # replies of one call, since each step looks at all that wait for a slot

Prompts = list[str] | list[list[int]]


class Model(EmbeddingModel):
    """Made by `tablm.load`. `sampling` holds the default sampling settings.

    It also has its `name`, its `tokenizer`, its `chat_template`, and the `load_seconds` it took.
    """

    notes: tuple[str, ...] = ()  # the warnings of its load
    draft: object = "auto"  # for the calls that name no drafter

    def __init__(
        self,
        name: str,
        engine: Engine,
        tokenizer: Tokenizer,
        sampling: Sampling,
        chat_template: str | None = None,
        load_seconds: float = 0.0,
        tokenizer_json: str | None = None,
    ) -> None:
        super().__init__(name, engine, tokenizer)
        self.sampling = sampling
        self.chat_template, self.load_seconds = chat_template, load_seconds
        self._tokenizer_json = tokenizer_json
        self._guides = Guides(tokenizer)
        self._template: ChatTemplate | None = None  # kept, as compiling it takes a while

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{self.gpu_bytes / 1e6:,.0f} MB"
        return f"<Model {self.name}, context {self.context:,}, {state}>"

    @property
    def gpu_bytes(self) -> int:
        """Its weights, its cache and its working buffers, and those of a tower that is in use."""
        tower = self._own_vision and self._own_vision.runner
        return self.engine.gpu_bytes + (tower.arena.bytes_held if tower else 0)

    @property
    def low_memory(self) -> bool:
        """Whether a table of its weights stays on disk."""
        return self.engine.stage is not None

    @property
    def closed(self) -> bool:
        return self.engine.arena.closed

    def close(self) -> None:
        """Free its GPU memory."""
        self.engine.close()
        if self._own_vision:
            self._own_vision.close()
        if self.engine.origin:
            self.engine.origin.close()

    @property
    def adapter(self) -> Adapter | None:
        return self.engine.overlay.adapter

    async def use_adapter(self, adapter: Adapter | None) -> None:
        """Switch a LoRA adapter on, or with None off. The model's own weights stay as they are."""
        if not isinstance(adapter, Adapter | None):
            raise UsageError(
                f"Expected `await run.adapter()` or None, not {shown(adapter)}. For a file, call "
                "tablm.load_adapter(model, source)."
            )
        async with self.alone() as engine:
            if engine.overlay.low_ranks and not engine.overlay.adapter:
                raise UsageError("A run's model always has its adapter. Use `run.base` instead.")
            engine.overlay.use_adapter(adapter)

    async def save(self, file_name: str, *, quantize: str | None = None) -> None:
        """Download a model that was trained here, tokenizer and all.

        NAME.safetensors is tablm's own format. A Llama can also be NAME.zip, which holds a Hugging
        Face folder, or NAME.gguf, with `quantize` as "F16" (the default), "Q8_0" or "F32".

        With an adapter on, NAME.gguf is the model's own GGUF with that merged into it. The
        matrices that it changes become `quantize`, here by default "Q8_0".
        """
        # An adapter must stay on while it is merged. Other weights are read all at once.
        async with self.alone() if self.adapter else contextlib.nullcontext():
            await save(file_name, quantize, self.engine, self.tokenizer, self._tokenizer_json)

    def chat(
        self,
        system: str | None = None,
        *,
        thinking: bool | None = None,
        tools: Iterable[Callable[..., Any]] | None = None,
        max_rounds: int = 8,
        **switches: Any,
    ) -> Chat:
        """A new conversation.

        thinking    goes to the template, whose own default None keeps
        tools       functions that the model may call, described by their annotations and docstrings
        max_rounds  the most times in one reply that it may call some and read their results
        switches    any other variables of the template, such as reasoning_effort="low"
        """
        switches |= {} if thinking is None else {"enable_thinking": thinking}
        return Chat(self._turns, system, switches, tools, max_rounds)

    async def chat_completion(
        self, messages: object, *, stream: bool = False, **request: Any
    ) -> dict[str, Any] | AsyncIterator[dict[str, Any]]:
        """OpenAI's Chat Completions as dictionaries. With `stream`, an async iterator of chunks."""
        stream = flag("stream", stream)
        exchange = Exchange(self._turns, self.tokenizer, self.name, messages, request)
        return exchange.chunks() if stream else await exchange.whole()

    def _turns(self, tools: Tools, switches: Switches) -> Turns:
        if (recipe := recipe_of(self.engine.network)).bidirectional or recipe.pooling:
            raise wrong_use(self.engine.network, self.name, "chat")
        if not self.chat_template:
            raise TemplateError(
                f"{self.name} has no chat template. Use `generate`, or set `model.chat_template`."
            )
        if not self._template or self._template.source is not self.chat_template:
            self._template = ChatTemplate(self.chat_template, self.tokenizer)
        return Turns(self._template, self.tokenizer, self._start, tools, switches)

    def stream(self, prompt: Prompt, **options: Any) -> Stream:
        """Like `generate`, yielding text as it comes. Its `progress` is that of `load_tower`."""
        return self._continue(prompt, [options])[0]

    def _continue(self, prompt: object, choices: list[dict[str, Any]]) -> list[Stream]:
        unseen = self._unseen(prompt, choices[0].get("images"), choices[0].get("image_tokens"))
        ids = [] if unseen else self._ids(prompt)
        return [self._start(ids, own | {"images": unseen}, continues=True) for own in choices]

    @overload
    async def generate(
        self, prompt: Prompts, *, n: int, **options: Any
    ) -> list[list[Completion]]: ...
    @overload
    async def generate(self, prompt: Prompt, *, n: int, **options: Any) -> list[Completion]: ...
    @overload
    async def generate(self, prompt: Prompts, **options: Any) -> list[Completion]: ...
    @overload
    async def generate(self, prompt: Prompt, **options: Any) -> Completion: ...
    async def generate(
        self, prompt: Any, *, n: int | None = None, progress: Progress | None = None, **options: Any
    ) -> Any:
        """Continue a text, or token ids taken as they are. A list of prompts gives a list, and
        up to 64 are written at once. With `n`, each prompt gives a list of that many replies.
        `progress` is called with the replies that are done, and the replies in all.

        Options: max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, presence_penalty,
        frequency_penalty, logit_bias, seed, stop (a string or several), ignore_eos, schema, regex,
        grammar, processor, logprobs, edit, draft and draft_tokens.

        `images` is a list of pictures, and `image_tokens` the most tokens of each. They come before
        a text. Among ids, each takes the place of the model's marker: see docs/pictures.md.
        """
        check_progress(progress, "done", "total")
        if has_any(images := options.get("images")):
            from tablm.generation.seeing import as_pictures

            options["images"] = as_pictures(images)  # so that all prompts read each one once
        choices = [reusable(options)] if n is None else each_choice(options, n)
        prompts = prompt if _is_several(prompt) else [prompt]
        streams = [stream for each in prompts for stream in self._continue(each, choices)]
        begun, done = asyncio.Semaphore(MOST_BEGUN), 0

        async def finish(stream: Stream) -> Completion:
            nonlocal done
            async with begun:
                completion = await stream.finish()
            if progress:
                progress(done := done + 1, len(streams))
            return completion

        outs = await together(*map(finish, streams))
        outs = outs if n is None else [outs[at : at + n] for at in range(0, len(outs), n)]
        return outs if _is_several(prompt) else outs[0]

    async def score(
        self,
        pairs: Iterable[tuple[Prompt, Prompt]],
        *,
        top: int = 0,
        edit: Edits | None = None,
        progress: Progress | None = None,
    ) -> list[Score]:
        """How likely each continuation is after its context. Either is a text, or token ids.

        `top` also lists that many of the likeliest tokens at each place. `progress` is called with
        the tokens that are scored, and the tokens in all. `edit` is as for `logits`, on each pair
        without its last token.
        """
        check_range("top", top, 0, MOST_TOP, whole=True)
        check_progress(progress, "done", "total")
        jobs = list(map(self._job, in_order(pairs, "a list of (context, continuation) pairs")))
        if edit is None or not self._points.edits(edit):
            return await scoring.score(self._scheduler, jobs, int(top), progress)
        logits = functools.partial(self.logits, edit=edit)
        return await scoring.score_by_logits(logits, jobs, int(top), progress)

    def _job(self, pair: object) -> Job:
        if len(parts := in_order(pair, "a (context, continuation) pair")) != 2:
            raise UsageError(f"Expected a (context, continuation) pair, not {shown(pair)}.")
        (context, rest), tokenizer = parts, self.tokenizer
        is_first = isinstance(context, str) and not context
        if is_first:  # the first token, too, must follow something
            context = [id for id in (tokenizer.bos_id, tokenizer.eos_id) if id is not None][:1]
        if isinstance(rest, str):
            rest = tokenizer.encode(rest) if is_first else tokenizer._encode_further(rest)
        job = Job(self._ids(context), self._checked(rest))
        self._fitting(job.context + job.continuation)
        return job

    @overload
    async def perplexity(
        self, text: Prompts, *, stride: int | None = None, progress: Progress | None = None
    ) -> list[float]: ...
    @overload
    async def perplexity(
        self, text: Prompt, *, stride: int | None = None, progress: Progress | None = None
    ) -> float: ...
    async def perplexity(
        self, text: Any, *, stride: int | None = None, progress: Progress | None = None
    ) -> Any:
        """The perplexity of every token after the first. A list of texts gives a list.

        Over a text that is longer than the context, a window of that length moves on by `stride`
        tokens at a time, by default half of it. `progress` is as for `score`.
        """
        stride = self.context // 2 if stride is None else stride
        check_range("stride", stride, 1, self.context - 1, whole=True)
        check_progress(progress, "done", "total")
        texts = list(map(self._ids, text if _is_several(text) else [text]))
        if min(map(len, texts)) < 2:
            raise UsageError("Perplexity needs at least two tokens.")
        windows = [scoring.windows(tokens, self.context, int(stride)) for tokens in texts]
        jobs = [job for own in windows for job in own]
        scores = iter(await scoring.score(self._scheduler, jobs, 0, progress))
        totals = (sum(next(scores).logprob for _ in own) for own in windows)
        found = [
            math.exp(-total / (len(ids) - 1)) for total, ids in zip(totals, texts, strict=True)
        ]
        return found if _is_several(text) else found[0]

    def _start(self, tokens: list[int], options: dict[str, Any], continues: bool = False) -> Stream:
        if recipe_of(self.engine.network).bidirectional:
            raise wrong_use(self.engine.network, self.name, "write text")
        if not self._scheduler.must_reload:
            self.engine.arena.check()
        tower_edits, edits = split_edits((options := dict(options)).pop("edit", None))
        source, later = self._source_of(edits), self._later_prompt(options, tower_edits)
        draft, length = options.pop("draft", self.draft), options.pop("draft_tokens", None)
        request = Request.parse(self.sampling, **options)
        if isinstance(draft, Model):
            draft = SmallerModel(draft, self, request.sampling, request.seed)
        obstacle = "a processor" if request.processor else None
        obstacle = obstacle if source is self._scheduler else "an edit"
        choice = choose_drafter(draft, length, self.engine, obstacle)
        self._checked(list(request.logit_bias))
        if request.logprobs:
            request = replace(request, logprobs=min(request.logprobs, self.tokenizer.vocab_size))
        guide = self._guides.start(request.target) if request.target else None
        # Under a schema, the text must be the very bytes that the grammar saw.
        continues = bool(guide) or (continues and tokens != [self.tokenizer.bos_id])
        decoder = self.tokenizer.stream_decoder(continues=continues)
        return Stream(
            source, tokens, request, decoder, self.tokenizer.stop_ids, guide, choice, later
        )

    def _later_prompt(self, options: dict[str, Any], edits: Edits) -> LaterPrompt | None:
        """It takes the options that are about pictures. By now, `images` is an `Unseen`."""
        unseen, progress = options.pop("images", None), options.pop("progress", None)
        if (most := options.pop("image_tokens", None)) is not None:
            check_range("image_tokens", most, 1, math.inf, whole=True)
        check_progress(progress, "bytes_loaded", "bytes_in_all")
        if not unseen:
            refuse_tower_points(edits)
            return None
        vision = self._vision

        async def whole() -> list[int]:
            return (await vision.tokens(self.engine, unseen, progress, edits=edits))[0]

        return whole

    def _source_of(self, edit: object) -> TokenSource:
        if edit is None or not (edits := self._points.edits(edit)):
            return self._scheduler
        from tablm.generation.edited_reply import EditedReply

        return EditedReply(self._scheduler, self._edited(edits))


def _is_several(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and isinstance(prompt[0], Iterable)
