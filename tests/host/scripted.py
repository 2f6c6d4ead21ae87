"""A model without a GPU: a real tokenizer and template, and replies that a test dictates."""

import itertools
from types import SimpleNamespace

from tablm.engine.sampling import Sampling
from tablm.generation.chat import Chat
from tablm.generation.openai_shape import Exchange
from tablm.generation.request import Request
from tablm.generation.stream import Stream
from tablm.generation.turns import Turns
from tablm.text.schemas import Guides


class Barred(Exception):
    """The schema does not allow the script's next token."""


class Script:
    """Stands in for the scheduler."""

    engine = SimpleNamespace(context=1 << 20)

    def __init__(self, tokens):
        self._tokens = iter(tokens)

    async def next(self, decoding):
        token, guide = next(self._tokens), decoding.config.guide
        if guide:
            if not guide.allowed()[token]:
                raise Barred(token)
            guide.take(token)
        return token

    def end(self, decoding):
        pass


class Scripted:
    """It writes the replies in turn, and then the last again. `prompts` has what it was given."""

    guides = {}  # noqa: RUF012

    def __init__(self, template, *replies):
        self.template, self.tokenizer, self.prompts = template, template._tokenizer, []
        self._replies = itertools.chain(replies, itertools.repeat(replies[-1]))

    def _start(self, tokens, options):
        tokenizer, request = self.tokenizer, Request.parse(Sampling(), **options)
        guides = self.guides.setdefault(tokenizer, Guides(tokenizer))
        guide = guides.start(request.target) if request.target else None
        self.prompts.append(tokenizer.decode(tokens))
        reply = tokenizer.encode(next(self._replies), special=True)
        script = Script(itertools.chain(reply, itertools.repeat(min(tokenizer.stop_ids))))
        decoder = tokenizer.stream_decoder(continues=bool(guide))
        return Stream(script, tokens, request, decoder, tokenizer.stop_ids, guide)

    def _turns(self, tools, switches):
        return Turns(self.template, self.tokenizer, self._start, tools, switches)

    def chat(self, thinking=None, tools=None, **switches):
        return Chat(self._turns, None, {"enable_thinking": thinking, **switches}, tools, 8)

    def send(self, thinking=None, tools=None, **options):
        """The completion of a new chat, whose streamed pieces must add up to its text."""

        async def read():
            reply = self.chat(thinking, tools).stream("Hi", **options)
            assert "".join([piece async for piece in reply]) == reply.completion.text
            return reply.completion

        return run(read())

    def complete(self, messages=({"role": "user", "content": "Hi"},), **request):
        """The choice of `chat_completion`."""
        return run(self._exchange(messages, request).whole())["choices"][0]

    def deltas(self, messages=({"role": "user", "content": "Hi"},), **request):
        async def read():
            return [
                chunk["choices"][0] async for chunk in self._exchange(messages, request).chunks()
            ]

        return run(read())

    def _exchange(self, messages, request):
        return Exchange(self._turns, self.tokenizer, "scripted", messages, request)


def run(coroutine):
    """Stepped by hand, as nothing here waits for more than a pause."""
    try:
        while True:
            coroutine.send(None)
    except StopIteration as stop:
        return stop.value
