"""What the towers share: their settings, their skeleton, and the facts that each must state."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from tablm import nn, ops, pictures
from tablm.errors import UnsupportedError, UsageError
from tablm.formats.gguf import TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.models.transformer import Transformer
from tablm.ops import Tensor, patches
from tablm.pictures.resampling import Pixels, Size
from tablm.text.template import TILE

Numbers = dict[str, NDArray[Any]]  # one for each patch

OUTPUT = "vision.output"
# The tokens that programs are recorded for. They lie just above Gemma 4's budgets, and as
# multiples of 32 they suit the kernels of a prompt's attention.
BUCKETS = (32, 96, 288, 576, 1152, 2304, 4096)


class Layout(NamedTuple):
    """What becomes of one picture."""

    sizes: tuple[Size, ...]  # that it is resized to, one after another
    text: str  # that replaces the template's marker, with a TILE where each tile's vectors go
    rows: int  # of a tile's tokens
    columns: int

    @property
    def tokens(self) -> int:
        return self.text.count(TILE) * self.rows * self.columns


@dataclass(frozen=True)
class Patches:
    """One tile, as a tower sees it. Its patches lie row by row, and all see each other."""

    pixels: Tensor
    grid: Tensor
    table: Tensor
    cache: ops.KeyValues  # for one layer after another. The quickest attention reads pages
    numbers: Mapping[str, Tensor]  # from `Tower.numbers`

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        ops.append(self.cache, k, v, self.table)
        return ops.attention(q, self.cache, self.table, scale)


class Tower(nn.Module, ABC):
    """Attribute names are those of an mmproj file's tensors, less their "v."."""

    kind: ClassVar[str]  # as an mmproj file names it
    marker: ClassVar[str]  # the token that a chat template writes for a picture
    around: ClassVar[tuple[str, str]] = "", ""  # and what it writes before and after that
    filler: ClassVar[str]  # the token whose id a picture's rows have
    resample: str = "bicubic"
    usual_merge: ClassVar[int]  # patches along the side of a token, where a file does not say
    names: ClassVar[Mapping[str, str]]  # transformers' and ours, as in `Transformer.names`
    layers_name: ClassVar[str] = "layers"
    # How the language model treats a picture's rows: in which layers they also see those after
    # them, and whether their positions are rows and columns.
    both_ways: str | None = None  # "all" or "sliding"
    has_grid_positions: ClassVar[bool] = False
    blk: Sequence[Any]

    def __init__(self, file: Hyperparameters, model: Transformer) -> None:
        self.width, self.model_width = file.count("vision.embedding_length"), model.config.width
        self.heads = file.count("vision.attention.head_count")
        self.eps = file.number("vision.attention.layer_norm_epsilon", 1e-6)
        self.patch = file.count("vision.patch_size")
        stated = file.count("vision.spatial_merge_size", self.usual_merge)
        self.merge = file.count("vision.projector.scale_factor", stated)
        self.mean, self.deviation = (_colour(file, f"vision.image_{k}") for k in ("mean", "std"))
        self.resample = file.get("vision.resample", self.resample)
        self.head_size = self.width // self.heads
        if self.width % (4 * self.heads) or self.patch % 2:
            raise UnsupportedError(f"{file.name} has heads or patches of a size that tablm lacks.")
        self.layers = file.count("vision.block_count")
        self.ffn_width = file.rows_of("blk.0.ffn_up.weight")
        file.rows_of(f"blk.{self.layers - 1}.ffn_up.weight")  # refuses a damaged block_count

    def __call__(self, tile: Patches) -> Tensor:
        count, colours = tile.table.width, (self.mean, self.deviation)
        x = patches.cut(tile.pixels, tile.grid, count, self.patch, *colours)
        x = nn.expose("vision.embed", self.embed(nn.expose("vision.pixels", x), tile))
        for layer, block in enumerate(self.blk):
            name = f"vision.layer.{layer}"
            x = nn.expose(f"{name}.mid", x + block.attention(x, tile))
            x = nn.expose(name, x + block.output(nn.expose(f"{name}.neurons", block.neurons(x))))
        return nn.expose(OUTPUT, self.project(x, tile))

    @abstractmethod
    def embed(self, pixels: Tensor, tile: Patches) -> Tensor:
        """A vector for each patch, which knows its place."""

    @abstractmethod
    def project(self, x: Tensor, tile: Patches) -> Tensor:
        """The language model's vector for each square of patches."""

    @abstractmethod
    def numbers(self, rows: NDArray[Any], columns: NDArray[Any]) -> Numbers:
        """What the tower must know of the patches that have these rows and columns."""

    @abstractmethod
    def layout(self, width: int, height: int, most: int | None) -> Layout:
        """For a picture of this size, in at `most` so many tokens."""

    async def tiles(self, picture: pictures.Picture, layout: Layout) -> list[Pixels]:
        pixels = await picture.pixels(layout.sizes[0], self.resample)
        for size in layout.sizes[1:]:
            pixels = await pictures.resize(pixels, size, self.resample)
        return [pixels]

    def bucket(self, tokens: int) -> int:
        return next(bucket for bucket in BUCKETS if bucket >= tokens)

    @classmethod
    @abstractmethod
    def restate(cls, config: TransformersConfig, processor: TransformersConfig) -> dict[str, Any]:
        """A folder's settings under an mmproj file's keys, less their "clip.vision."."""

    @classmethod
    def sanitize(cls, name: str, info: TensorInfo) -> TensorInfo:
        """A folder's tensor as an mmproj file would hold it under this name."""
        return info

    def _one_tile(self, rows: int, columns: int, text: str) -> Layout:
        side = self.patch * self.merge
        return Layout(((columns * side, rows * side),), text, rows, columns)


def too_few(most: int, least: int, family: str) -> UsageError:
    return UsageError(
        f"image_tokens={most} cannot be met: {family} needs {least} tokens for a picture."
    )


def _colour(file: Hyperparameters, key: str) -> patches.Colour:
    values = file.get(key, [0.5] * 3)
    are_numbers = isinstance(values, list) and all(isinstance(v, int | float) for v in values)
    least = 1e-6 if key.endswith("std") else 0
    if not are_numbers or len(values) != 3 or not all(least <= value <= 255 for value in values):
        raise file.refusal(key, values)
    return tuple(map(float, values))
