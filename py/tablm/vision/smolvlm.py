"""SmolVLM's tower: SigLIP on each tile of the picture, and then on the whole of it, made small."""

from typing import Any, ClassVar

from tablm import nn, pictures
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.gpu.view import ceil_div, round_up
from tablm.models.transformer import Transformer
from tablm.ops import Tensor, patches
from tablm.pictures.resampling import Pixels, Size
from tablm.text.template import TILE
from tablm.vision import siglip
from tablm.vision.tower import Layout, Patches, too_few

EDGE = "<fake_token_around_image>"
LONGEST = 4096  # pixels, whatever a file says


class SmolVLM(siglip.Siglip):
    kind, marker, filler = "idefics3", "<image>", "<image>"
    resample, usual_merge = "lanczos", 2
    names: ClassVar = {**siglip.Siglip.names, "connector.modality_projection.proj": "mm.model.fc"}

    def __init__(self, file: Hyperparameters, model: Transformer) -> None:
        super().__init__(file, model)
        self.longest = min(file.count("vision.preproc_image_size", 4 * self.size), LONGEST)
        self.splits = bool(file.get("vision.splits", True))
        self.mm = {"model.fc": nn.Linear(self.width * self.merge**2, self.model_width)}

    def project(self, x: Tensor, tile: Patches) -> Tensor:
        x = patches.merge(self.post_ln(x), tile.grid, self.merge, averages=False)
        return self.mm["model.fc"](x)

    def layout(self, width: int, height: int, most: int | None) -> Layout:
        """A bound takes tiles off the long side."""
        for count in range(ceil_div(self.longest, self.size), 0, -1):
            layout = self._tiled(
                _with_long_side(width, height, min(count * self.size, self.longest))
            )
            if not most or layout.tokens <= most:
                return layout
        raise too_few(most or 0, self.across**2, "SmolVLM")

    def _tiled(self, scaled: Size) -> Layout:
        long = round_up(max(scaled), self.size) if self.splits else self.size
        short = round_up(max(1, _short_side(*scaled, long)), self.size)
        width, height = (long, short) if scaled[0] >= scaled[1] else (short, long)
        columns = range(1, width // self.size + 1)
        lines = [
            "".join(f"{EDGE}<row_{row}_col_{column}>{TILE}" for column in columns) + "\n"
            for row in range(1, height // self.size + 1)
        ]
        text = ("".join(lines) + "\n") * (long > self.size) + f"{EDGE}<global-img>{TILE}{EDGE}"
        return Layout((scaled, (width, height)), text, self.across, self.across)

    async def tiles(self, picture: pictures.Picture, layout: Layout) -> list[Pixels]:
        (whole,), size = await super().tiles(picture, layout), self.size
        rows, columns = (range(0, side, size) for side in whole.shape[:2])
        if len(tiles := [whole[y : y + size, x : x + size] for y in rows for x in columns]) == 1:
            return tiles
        return [*tiles, await pictures.resize(whole, (size, size), self.resample)]

    @classmethod
    def restate(cls, config: TransformersConfig, processor: TransformersConfig) -> dict[str, Any]:
        usual = {"hidden_size": 1152, "num_hidden_layers": 12, "num_attention_heads": 16}
        own = siglip.restate(config.part("vision_config").with_defaults(patch_size=32, **usual))
        return own | {
            "projector.scale_factor": config.count("scale_factor", 2),
            "preproc_image_size": processor.part("size").count(
                "longest_edge", 4 * own["image_size"]
            ),
            "splits": processor.values.get("do_image_splitting", True),
        }


def _short_side(width: int, height: int, long: int) -> int:
    """In transformers' order of operations, since the result is rounded down."""
    return int(long / (width / height) if width >= height else long * (width / height))


def _with_long_side(width: int, height: int, long: int) -> Size:
    short = max(1, round_up(_short_side(width, height, long), 2))
    return (long, short) if width >= height else (short, long)
