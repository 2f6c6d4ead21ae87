"""Pictures that are given as numbers."""

from typing import Any

import numpy as np

from tablm.errors import UsageError
from tablm.pictures.limits import check_pixels
from tablm.pictures.resampling import Pixels


def rgba_of(source: Any) -> Pixels:
    """A new array of [height, width, 4], on white, and so opaque."""
    if hasattr(source, "getexif"):  # Pillow's numbers may be a palette's, or lie on their side
        source = _upright(source)
    array = np.asarray(source)
    if array.ndim not in (2, 3) or array.shape[2:] not in [(), (1,), (3,), (4,)] or not array.size:
        advice = " Put the channels last, with transpose(1, 2, 0)."
        raise UsageError(
            "A picture's array is [height, width], or [height, width, channels] with 1, 3 or 4 "
            f"channels, not {list(array.shape)}.{advice * (array.ndim == 3 and len(array) < 5)}"
        )
    check_pixels("The array", array.shape[1], array.shape[0])
    array = np.atleast_3d(_bytes_of(array))
    rgba = np.full((*array.shape[:2], 4), 255, np.uint8)
    if array.shape[2] == 4:
        alpha = array[..., 3:].astype(np.uint16)
        array = (array[..., :3] * alpha + 255 * (255 - alpha) + 127) // 255
    for channel in range(3):  # much quicker than one copy whose innermost loop has three steps
        rgba[..., channel] = array[..., channel % array.shape[2]]
    return rgba


def _bytes_of(array: Any) -> Any:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind != "f":
        raise UsageError(
            f"A picture's array holds uint8, or floats from 0 to 1, not {array.dtype}. "
            "If its values go from 0 to 255, give array.astype('uint8')."
        )
    if not 0 <= array.min() <= array.max() <= 1:
        raise UsageError(
            f"A picture's floats go from 0 to 1, and these go from {array.min():g} to "
            f"{array.max():g}. Scale them, or give uint8."
        )
    return np.rint(array * np.float32(255)).astype(np.uint8)


def _upright(image: Any) -> Any:
    from PIL import ImageOps  # whoever made the image has it

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return np.asarray(image) / 65535
    return image if image.mode in ("I", "F") else image.convert("RGBA")
