"""Pictures as people have them, decoded by the browser and resized as transformers does it."""

from tablm.pictures.picture import Picture, resize

__all__ = ["Picture", "resize"]
