"""A reply that starts with given tokens, as if the model had drawn them.

Text would not do: it may be cut into other tokens, or end inside a character or a marker.
"""

from collections.abc import Sequence

from tablm.engine.report import Logprob
from tablm.generation.chat import Reply
from tablm.generation.stream import Stream


def start_with(reply: Reply | Stream, tokens: Sequence[int]) -> str:
    """Call it before the reply is read. Gives the part of the answer that the tokens spell.

    They count as the prompt's, and so are in the completion's text but not among its tokens.
    """
    stream = _stream_of(reply)
    stream._unsettled += len(tokens)
    stream._use_prompt([*stream._decoding.tokens, *tokens])
    if later := stream._later:

        async def whole() -> list[int]:
            return [*await later(), *tokens]

        stream._later = whole
    return stream.reader.push("".join(map(stream._decoder.push, tokens)))


def every_draw(reply: Reply | Stream) -> list[Logprob]:
    """As the completion's `logprobs`, and then that of the token with which the model ended it."""
    stream = _stream_of(reply)
    draws, count = stream._decoding.logprobs, len(stream.logprobs)
    ends = stream.finish_reason == "stop" and not stream.reader.stopped
    return draws[: count + ends]


def _stream_of(reply: Reply | Stream) -> Stream:
    return reply._turn if isinstance(reply, Reply) else reply
