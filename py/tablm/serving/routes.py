"""OpenAI's requests, by the names of their routes."""

from collections.abc import Callable

from tablm.arguments import flag
from tablm.errors import UsageError, shown
from tablm.generation import Model
from tablm.generation.openai_request import Json
from tablm.generation.openai_shape import Exchange
from tablm.serving.completions import TextExchange


async def answer(
    model: Model, route: str, request: object, send: Callable[[Json], object], *, may_fetch: bool
) -> Json | None:
    """The response; or None, if the request is for a stream and `send` has had its chunks."""
    if not isinstance(request, dict):
        raise UsageError(f"A request is an object, not {shown(request)}.")
    if route == "embeddings":
        return await model.embeddings(request)
    request = {key: value for key, value in request.items() if value is not None}
    stream = flag("stream", request.pop("stream", None))
    if (needed := "prompt" if route == "completions" else "messages") not in request:
        raise UsageError(f"The request has no {needed}.")
    given = request.pop(needed)
    exchange = (
        TextExchange(model, given, request)
        if route == "completions"
        else Exchange(
            model._turns, model.tokenizer, model.name, given, request, may_fetch=may_fetch
        )
    )
    if not stream:
        return await exchange.whole()
    await exchange.send_chunks(send)
    return None
