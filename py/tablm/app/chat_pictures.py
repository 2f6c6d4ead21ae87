"""The pictures of the Chat tab. The page stores their files, and is asked for them by digest."""

import asyncio
import base64
import re
from collections.abc import Callable
from typing import Any

import tablm
from tablm.app.conversation import Attachment
from tablm.browser import JsValue
from tablm.storage.sources import BlobSource


async def is_picture(file: JsValue) -> bool:
    """Some systems give HEIC no type, and a file with no ending has none."""
    if re.match(r"image/(?!svg)", file.type) or file.name.lower().endswith((".heic", ".heif")):
        return True
    start = await BlobSource(file, file.name).read(0, min(12, file.size))
    return bool(re.match(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|....ftypavif", start, re.S))


class ChatPictures:
    def __init__(self, ask_page: Callable[[list[str]], None]) -> None:
        self._ask_page = ask_page
        self._known: dict[str, tablm.Picture] = {}
        self._answers: dict[str, asyncio.Future[JsValue]] = {}

    async def attach(self, file: JsValue) -> dict[str, Any]:
        """What the page needs to show it and to store it."""
        picture = tablm.Picture(file)
        thumbnail = base64.b64encode(await picture.thumbnail()).decode()
        self._known[digest := picture.digest.hex()] = picture
        url = f"data:image/jpeg;base64,{thumbnail}"
        return {"digest": digest, "name": picture.name, "thumbnail": url}

    async def only(self, needed: list[Attachment]) -> dict[str, "tablm.Picture"]:
        """These, by digest. Any other is forgotten."""
        names = {each["digest"]: each["name"] for each in needed}
        self._known = {digest: each for digest, each in self._known.items() if digest in names}
        self._answers = {digest: asyncio.Future() for digest in names if digest not in self._known}
        if self._answers:
            self._ask_page(list(self._answers))
        for digest, answer in self._answers.items():
            if not (file := await answer):
                raise tablm.StorageError(
                    f"{names[digest]} is no longer in this browser's storage. Attach it again, "
                    "or edit its message and remove it."
                )
            self._known[digest] = tablm.Picture(file)
        return self._known

    def supply(self, digest: str, file: JsValue | None) -> None:
        if (answer := self._answers.get(digest)) and not answer.done():
            answer.set_result(file)
