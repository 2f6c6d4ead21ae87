"""Finding a model's tower: in its folder, in an mmproj file beside it, or in another source."""

import math
import re
import warnings
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

from tablm import gpu, models
from tablm.arguments import Progress
from tablm.errors import MissingFileError, UnsupportedError, UsageError
from tablm.formats.floats import FLOAT_TYPES
from tablm.formats.gguf import Header, TensorInfo
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_config import TransformersConfig
from tablm.formats.transformers_tensors import Names
from tablm.loading import folder_model, gguf_model, weights
from tablm.loading.folder_files import read_settings
from tablm.loading.placement import Placement
from tablm.loading.reading import whole_model
from tablm.storage.choosing import CONFIG, tower_for
from tablm.storage.model_files import ModelFiles
from tablm.storage.sources import JoinedSource, Source
from tablm.vision import gemma3, gemma4, qwen35, smolvlm
from tablm.vision.tower import Tower

# By the model's architecture: its tower, and the types of folder that hold one.
FAMILIES: dict[str, tuple[type[Tower], tuple[str, ...]]] = {
    "gemma3": (gemma3.Gemma3, ("gemma3",)),
    "gemma4": (gemma4.Gemma4, ("gemma4",)),
    "llama": (smolvlm.SmolVLM, ("idefics3", "smolvlm")),
    "qwen35": (qwen35.Qwen35, ("qwen3_5",)),
    "qwen35moe": (qwen35.Qwen35, ("qwen3_5_moe",)),
}
RESAMPLINGS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by PIL's numbers
_IN_FOLDER = re.compile(
    r"(?:model\.)?(?:(?:vision_tower|visual|vision_model)\.(?:vision_model\.)?+(?:encoder\.)?"
    r"|(?=embed_vision\.|multi_modal_projector\.|connector\.))(?!head\.|.*position_ids$)(.*)"
)
_IN_MMPROJ = re.compile(r"(?:v\.|(?=mm\.(?!a\.)))(.*)")  # the rest is for hearing


@dataclass(frozen=True)
class _Found:
    tower: Tower
    tensors: Mapping[str, TensorInfo]
    file: Source
    files: ModelFiles


class TowerFiles:
    """Nothing is opened before `read`, and no weight is read before `place`."""

    def __init__(self, placement: Placement) -> None:
        self._placement, self._name = placement, placement.files.name
        self._model = models.published(placement.network)
        self._family = FAMILIES.get(self._model.architecture) if self._model else None
        self._found: _Found | None = None

    async def exists(self) -> bool:
        try:
            return bool(self._found or await self._find())
        except (UnsupportedError, MissingFileError):
            return False

    async def _find(self) -> tuple[Callable[[], Awaitable[ModelFiles]] | None, str | None]:
        """How to find the files that the user has named, or else the file beside the model."""
        files, wanted = self._placement.files, self._placement.mmproj
        if not self._family:
            raise UnsupportedError(
                f"{self._name} takes only text. Gemma 4, Gemma 3, Qwen3.5 and SmolVLM also see."
            )
        if wanted is None:
            raise UnsupportedError(
                f"{self._name} takes only text, as it was loaded with mmproj=None."
            )
        if callable(wanted):
            return wanted, None
        if files.main == CONFIG:
            _check_folder(self._placement.metadata, self._family[1], self._name)
            return None, CONFIG
        if name := tower_for(files.main, await files.beside()):
            return None, name
        raise MissingFileError(
            f"{self._name} takes only text, as no vision tower was found beside it.",
            advice="If it has an mmproj file, pick the two together, or name that file with "
            "tablm.load(source, mmproj=...).",
        )

    async def read(self) -> Tower:
        if not self._found:
            locate, name = await self._find()
            files = await locate() if locate else self._placement.files.for_more()
            try:
                files = await whole_model(files) if locate else files
                read = self._from_folder if (name or files.main) == CONFIG else self._from_mmproj
                self._found = await files.reading(lambda: read(files, name or files.main))
            finally:
                await files.pause()
        return self._found.tower

    async def place(self, arena: gpu.Arena, progress: Progress | None) -> None:
        tower, found = await self.read(), self._found
        assert found
        weights.allocate(tower, found.tensors, arena)
        await arena.settle()  # a refused allocation is reported before the download, not after
        try:
            await found.files.keep()
            await weights.fill(tower.parameters(), found.tensors, found.file, arena, progress)
        except BaseException:
            await found.files.pause()
            found.files.close()
            self._found = None  # the next try opens them again, and goes on with the download
            raise
        await found.files.pause()
        await found.files.finish(in_use=False)
        while found.files is not self._placement.files and found.files.notes:  # the load told those
            warnings.warn(f"Of the vision tower: {found.files.notes.pop(0)}", stacklevel=1)

    async def _from_mmproj(self, files: ModelFiles, name: str) -> _Found:
        assert self._family
        header, file = await gguf_model.read_parts(files, name)
        settings, family = Hyperparameters(header, file.name, None), self._family[0]
        if settings.architecture != "clip":
            raise UsageError(f"{file.name} is no mmproj file, so it holds no vision tower.")
        kind = settings.get("vision.projector_type", settings.get("projector_type"))
        if kind != family.kind:
            raise UnsupportedError(
                f"{file.name} holds a tower of the kind {kind!r:.40}, and for {self._name} tablm "
                f"runs only {family.kind!r}."
            )
        tensors = {own[1]: t for key, t in header.tensors.items() if (own := _IN_MMPROJ.match(key))}
        if second := tensors.pop("patch_embd.weight.1", None):
            tensors["second_frame.weight"] = second
        down = tensors.get("blk.0.ffn_down.weight")
        if down and down.shape[0] != settings.count("vision.embedding_length"):  # in older files
            swap = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
            tensors = {
                ".".join(swap.get(p, p) for p in k.split(".")): t for k, t in tensors.items()
            }
        return self._checked(Header(header.metadata, tensors), file, files)

    async def _from_folder(self, files: ModelFiles, _: str) -> _Found:
        assert self._family
        (family, types), document = self._family, await read_settings(await files.open(CONFIG))
        _check_folder(document, types, files.name)
        both = await read_settings(await files.find("processor_config.json"))
        alone = await read_settings(await files.find("preprocessor_config.json"))
        processor = TransformersConfig(
            both.get("image_processor", alone), f"The processor of {files.name}"
        )
        settings = family.restate(
            TransformersConfig(document, f"The {CONFIG} of {files.name}"), processor
        )
        settings |= {k: v for k, v in processor.values.items() if k in ("image_mean", "image_std")}
        if (number := processor.count("resample", 0)) or "resample" in processor.values:
            if number not in RESAMPLINGS:
                raise processor.refusal("resample")
            settings["resample"] = RESAMPLINGS[number]
        names = Names(family.names, "", family.layers_name)
        file, tensors = JoinedSource(files.name), {}
        for key, info in (await folder_model.read_tensors(files, file)).items():
            if own := _IN_FOLDER.match(key):
                name = names.in_gguf(own[1]) or own[1]
                tensors[name] = family.sanitize(name, info) if info.type in FLOAT_TYPES else info
        metadata = {f"clip.vision.{key}": value for key, value in settings.items()}
        return self._checked(
            Header(metadata | {"general.architecture": "clip"}, tensors), file, files
        )

    def _checked(self, header: Header, file: Source, files: ModelFiles) -> _Found:
        assert self._family and self._model
        tensors, name = header.tensors, f"The tower in {file.name}"
        for key, info in tensors.items():
            if len(shape := info.shape) > 2:  # a convolution, or a stack of tables
                rows = shape[0] * shape[1] if len(shape) == 3 else shape[0]
                tensors[key] = replace(info, shape=(rows, math.prod(shape) // max(1, rows)))
        settings = Hyperparameters(header, name, None)
        width = settings.count("vision.projection_dim", 0)
        if width not in (0, self._model.config.width):
            raise UsageError(
                f"{file.name} is for a model whose width is {width}, and this model's is "
                f"{self._model.config.width}.",
                advice="Give the mmproj file that was made for it.",
            )
        tower = self._family[0](settings, self._model)
        weights.check(used := tower.parameters(), tensors, name)
        for key in tensors.keys() - used.keys():
            raise UnsupportedError(
                f"{name} has {tensors[key].name:.100}, which tablm would not apply."
            )
        return _Found(tower, tensors, file, files)


def _check_folder(config: Mapping[str, object], types: tuple[str, ...], name: str) -> None:
    if not config.get("vision_config") or config.get("model_type") not in types:
        raise UnsupportedError(f"{name} takes only text: it holds no vision tower that tablm runs.")
