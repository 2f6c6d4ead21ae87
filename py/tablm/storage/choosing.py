"""Which of the files of a repository, or of those picked, is the model."""

import math
import posixpath
import re
from collections.abc import Callable, Collection

from tablm.errors import ChoiceError, MissingFileError

CONFIG = "config.json"
USUAL_TYPE = "Q4_K_M"
MOST_SHOWN = 40

_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.I)
_DRAFT = re.compile(r"(^|/)(dflash|dspark|eagle3|mtp)[-/][^/]*$", re.I)
_TRAINED = re.compile(r"mtp(-[^/]*|/[^/]+)\.gguf", re.I)  # the drafts that tablm runs
_TOWER = re.compile(r"[^/]*mmproj[^/]*\.gguf", re.I)
# What else lies beside a model: a vision encoder, the statistics for quantizing.
_COMPANION = re.compile(r"mmproj[^/]*$|imatrix\w*\.gguf$", re.I)
# About how many bits a file of each type spends on a weight.
_BITS = {
    "Q2_K": 3.2, "IQ3_XXS": 3.3, "IQ3_S": 3.6, "Q3_K_S": 3.6, "IQ3_M": 3.8, "Q3_K_M": 4.0,
    "Q3_K_XL": 4.1, "Q3_K_L": 4.3, "MXFP4": 4.4, "MXFP4_MOE": 4.4, "IQ4_XS": 4.5, "Q4_0": 4.6,
    "IQ4_NL": 4.65, "Q4_K_S": 4.7, "Q4_K_M": 4.9, "Q4_K": 4.9, "Q4_K_XL": 5.0, "Q4_K_L": 5.1,
    "Q4_1": 5.2, "Q5_K_S": 5.55, "Q5_0": 5.6, "Q5_K_M": 5.7, "Q5_K_XL": 5.8, "Q5_1": 6.0,
    "Q6_K": 6.6, "Q6_K_XL": 7.2, "Q8_0": 8.5, "Q8_K_XL": 10, "F16": 16, "FP16": 16, "BF16": 16.1,
    "F32": 32,
}  # fmt: skip
_TYPED = re.compile(rf"(.*?)[-_.]?(?:UD-)?(?<![a-z0-9])({'|'.join(_BITS)})(?![a-z0-9_])(.*)", re.I)

Companion = Callable[[str], bool]  # `is_drafter` or `is_tower`


def part_name(name: str, number: int) -> str:
    """The name of another part of a split GGUF. Any other name stays as it is."""
    return _PART.sub(lambda match: f"-{number:05}-of-{match[2]}", name)


def choose(
    paths: Collection[str],
    wanted: str,
    place: str,
    spell: Callable[[str], str],
    *,
    companion: Companion | None = None,
) -> str:
    """The path of the first file to read. `spell` gives the source that asks for a path.

    For a `companion`, the files that are named as one come before the models.
    """
    ggufs = sorted({part_name(path, 1) for path in paths if path.lower().endswith(".gguf")})
    tensors = sorted(path for path in paths if path.lower().endswith(".safetensors"))
    configs = sorted({posixpath.join(posixpath.dirname(p), CONFIG) for p in tensors} & set(paths))
    models, drafts = _models(paths), [path for path in ggufs if _DRAFT.search(path)]
    if companion and (own := [*filter(companion, ggufs)]):
        models, drafts = own, []
    everything = [*models, *configs] or [p for p in (*ggufs, *tensors) if p not in drafts]
    if drafts and not everything:
        raise MissingFileError(
            f"There is no model in {place}, only drafts such as {drafts[0]}, which guess ahead "
            "for a model. Load the model that they were made for."
        )
    if not everything:
        raise MissingFileError(
            f"There is no model in {place}: tablm reads a GGUF file, or config.json with "
            "safetensors and tokenizer.json."
        )
    if wanted:
        found = [
            p for p in everything if wanted.lower() in (p.lower(), posixpath.basename(p).lower())
        ]
        found = found or _of_type(models, wanted) or (configs if not models else [])
    else:
        found = _of_type(models, USUAL_TYPE) if len(models) > 1 else models
        found = found or ([CONFIG] if CONFIG in configs else everything)
    if len(found) == 1:
        return found[0]
    choices = [spell(path) for path in found or everything]
    problem = "There are several models" if found else f"There is no {wanted}"
    if not found and wanted.lower() in (posixpath.basename(path).lower() for path in drafts):
        problem = f"{wanted} is only a draft for a model"
    more = f"\n  and {len(choices) - MOST_SHOWN} more" if len(choices) > MOST_SHOWN else ""
    listed = "".join(f"\n  {choice}" for choice in choices[:MOST_SHOWN])
    raise ChoiceError(f"{problem} in {place}. Choose one:{listed}{more}", choices)


def nearest(paths: Collection[str], like: str = USUAL_TYPE) -> str | None:
    """The GGUF whose type is nearest in size to that in the name `like`, if all are one model."""
    typed = {p: m for p in _models(paths) if (m := _TYPED.match(posixpath.basename(p)))}
    names = {(match[1] + _PART.sub("", match[3])).lower() for match in typed.values()}
    if len(names) != 1 or not (goal := _TYPED.match(like)):
        return None

    def distance(path: str) -> tuple[float, bool]:
        return abs(math.log(_BITS[typed[path][2].upper()] / _BITS[goal[2].upper()])), "UD-" in path

    best = min(map(distance, typed))
    first, *others = (path for path in typed if distance(path) == best)
    # The same name in several folders may be several models.
    return None if any(typed[p][0] == typed[first][0] for p in others) else first


def is_drafter(path: str) -> bool:
    return bool(_TRAINED.fullmatch(path) or _TRAINED.fullmatch(posixpath.basename(path)))


def is_tower(path: str) -> bool:
    return bool(_TOWER.fullmatch(posixpath.basename(path)))


def drafter_for(main: str, paths: Collection[str]) -> str | None:
    return _companion_for(main, paths, _TRAINED, _bits(main))


def tower_for(main: str, paths: Collection[str]) -> str | None:
    """A tower is small and sensitive, so F16 is the usual type, whatever the model's."""
    return _companion_for(main, paths, _TOWER, _BITS["F16"])


def _companion_for(
    main: str, paths: Collection[str], kind: re.Pattern[str], bits: float
) -> str | None:
    """Of the files of that `kind` beside `main`, the one that has its name and the nearest type.

    Where there is no other model, any name will do.
    """
    own = sorted({part_name(path, 1) for path in paths if kind.fullmatch(path)})
    named = [path for path in own if _stem(path) == _stem(main)]
    alone = {*map(_stem, _models(paths))} <= {_stem(main)} and len({*map(_stem, own)}) == 1
    options = named or (own if alone else [])
    return min(options, key=lambda path: abs(math.log(_bits(path) / bits)), default=None)


def _stem(path: str) -> str:
    """Its name, less what differs between the files of one model."""
    name = _PART.sub("", posixpath.basename(path))
    name = match[1] + match[3] if (match := _TYPED.match(name)) else name
    return re.sub(r"\b(mtp|assistant|mmproj|gguf)\b|\W|_", "", name.lower())


def _bits(path: str) -> float:
    match = _TYPED.match(posixpath.basename(path))
    return _BITS[match[2].upper() if match else "Q8_0"]


def _models(paths: Collection[str]) -> list[str]:
    ggufs = {part_name(path, 1) for path in paths if path.lower().endswith(".gguf")}
    return sorted(path for path in ggufs if not (_DRAFT.search(path) or _COMPANION.search(path)))


def _of_type(paths: list[str], kind: str) -> list[str]:
    """Q4_K is not Q4_K_M, nor F16 BF16. A file beside its "UD-" variant is the plain choice."""
    word = re.compile(rf"(?<![a-z0-9]){re.escape(kind)}(?![a-z0-9_])", re.I)
    found = [path for path in paths if word.search(posixpath.basename(path))]
    return [path for path in found if "UD-" not in path] or found
