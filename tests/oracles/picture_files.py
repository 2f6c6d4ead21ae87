"""Pictures for tests. Those that are files need Pillow, and are made on the host."""

import io

import numpy as np

FILTERS = ("bilinear", "bicubic", "lanczos")
# From (width, height) to (width, height).
RESIZES = [
    ((640, 480), (96, 48)),
    ((37, 53), (144, 192)),
    ((300, 200), (300, 77)),
    ((120, 90), (131, 90)),
    ((500, 1), (96, 48)),
    ((1, 700), (32, 64)),
    ((1001, 333), (1, 1)),
    ((64, 64), (64, 64)),
]


def noise(width, height):
    """The hardest thing to resize: every weight shows, and sums leave the range of a byte."""
    return np.random.default_rng([width, height]).integers(0, 256, (height, width, 3), np.uint8)


def scene(width=96, height=64):
    """Smooth, so that JPEG keeps it, and unlike any turn or mirror of itself."""
    x, y = np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height))
    return np.rint(255 * np.stack([x, y, (1 - x) * (1 - y)], axis=-1)).astype(np.uint8)


def encoded(array, kind="PNG", mode=None, **options):
    from PIL import Image

    image, file = Image.fromarray(array), io.BytesIO()
    (image.convert(mode) if mode else image).save(file, kind, **options)
    return file.getvalue()


def as_transformers_opens(data):
    """Upright, and on white."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def exif(orientation):
    from PIL import Image

    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def photos():
    """By name, a file and by how many levels two decoders may differ on it."""
    from PIL import Image

    rgb = scene()
    rgba = np.dstack([rgb, rgb[::-1, :, 1]])
    frames = {"save_all": True, "append_images": [Image.fromarray(255 - rgb)]}
    return {
        "plain.png": (encoded(noise(97, 61)), 0),
        "plain.jpg": (encoded(rgb, "JPEG"), 0),
        "progressive.jpg": (encoded(rgb, "JPEG", progressive=True), 0),
        "with a video behind it.jpg": (encoded(rgb, "JPEG") + bytes(5000), 0),
        **{f"turned {n}.jpg": (encoded(rgb, "JPEG", exif=exif(n)), 0) for n in range(2, 9)},
        "turned.png": (encoded(rgb, exif=exif(6)), 0),
        "transparent.png": (encoded(rgba), 1),
        "transparent.webp": (encoded(rgba, "WEBP", lossless=True), 1),
        "grey.jpg": (encoded(rgb, "JPEG", "L"), 0),
        "grey and transparent.png": (encoded(rgba, mode="LA"), 1),
        "cmyk.jpg": (encoded(rgb, "JPEG", "CMYK"), 1),
        "palette.png": (encoded(rgb, mode="P", transparency=0), 0),
        "one pixel high.png": (encoded(noise(3000, 1)), 0),
        "lossy.webp": (encoded(rgb, "WEBP"), 0),
        "moving.gif": (encoded(rgb, "GIF", **frames), 0),
        "plain.bmp": (encoded(rgb, "BMP"), 0),
        "plain.avif": (encoded(rgb, "AVIF", subsampling="4:4:4"), 2),
    }
