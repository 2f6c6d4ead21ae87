"""The parts of messages that are pictures: {"type": "image", "image": PICTURE}."""

from collections.abc import Mapping, Sequence
from typing import Any

from tablm.errors import UsageError
from tablm.generation.seeing import Shown, as_pictures, checked_bound
from tablm.generation.tool_rounds import Message
from tablm.pictures import Picture


def content_of(text: str, images: object, most: object) -> list[dict[str, Any]]:
    """A part keeps its bound, so that later turns see the picture as this one does."""
    bound = {} if most is None else {"image_tokens": checked_bound(most)}
    parts = [{"type": "image", "image": picture, **bound} for picture in as_pictures(images)]
    return parts + [{"type": "text", "text": text}] * bool(text)


def take_out(
    messages: Sequence[Message], most: object
) -> tuple[list[Message], list[Message], list[Shown]]:
    """The messages as a template takes them, the same with only their text, and the pictures."""
    marked, bare, shown = list(messages), list(messages), list[Shown]()
    for at, message in enumerate(messages):
        if isinstance(message, Mapping) and isinstance(
            parts := message.get("content"), list | tuple
        ):
            if not all(isinstance(part, Mapping) for part in parts):
                raise UsageError(f'Each part of message {at} must be a dict with a "type".')
            for part in filter(_is_picture, parts):
                if "image" not in part:
                    raise UsageError(f'A part of message {at} lacks its picture, under "image".')
                shown.append(
                    Shown(Picture(part["image"]), checked_bound(part.get("image_tokens", most)))
                )
            content = [{"type": "image"} if _is_picture(part) else dict(part) for part in parts]
            marked[at] = {**message, "content": content}
            bare[at] = {**message, "content": "".join(str(p.get("text", "…")) for p in content)}
    return marked, bare, shown


def _is_picture(part: Mapping[str, Any]) -> bool:
    return part.get("type") == "image"
