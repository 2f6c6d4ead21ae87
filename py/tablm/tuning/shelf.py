"""The file in browser storage that keeps trials and pins."""

import json
from typing import Any

from tablm.errors import FormatError
from tablm.formats.stamp import check_stamp, stamp
from tablm.storage.folders import Folder

FILE = "tuning.json"


async def read() -> dict[str, Any]:
    """The entry of each device."""
    file = await (await Folder.root()).file(FILE)
    if not file:
        return {}
    try:
        content = json.loads(await file.text())
        check_stamp(content, "tuning", FILE)
        return dict(content["devices"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FormatError(f"{FILE} in the browser's storage is damaged.") from None


async def write(device: str, entry: dict[str, Any], new_pins: dict[str, str | None]) -> None:
    try:
        devices = await read()
    except FormatError:
        devices = {}
    pins = devices.get(device, {}).get("pins", {}) | new_pins
    entry = entry | {"pins": {job: variant for job, variant in pins.items() if variant}}
    async with (await Folder.root()).writing(FILE) as stream:
        await stream.write(json.dumps({**stamp("tuning"), "devices": devices | {device: entry}}))
