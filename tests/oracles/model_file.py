"""A model held in memory as GGUF metadata and tensors, and written by the `gguf` package."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tests.oracles import block_types


class Tensor(NamedTuple):
    data: NDArray[Any]  # rows of values, or for BF16 and quantized types rows of bytes
    type: Type = Type.F32

    def values(self) -> NDArray[np.float32]:
        return block_types.dequantize(self.data, self.type)


@dataclass(frozen=True)
class ModelFile:
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]

    def changed(self, metadata: Mapping[str, Any], tensors: Mapping[str, Any]) -> "ModelFile":
        """A copy with entries added, replaced or, by None, removed. A bare array becomes F32."""
        replacements = {
            name: Tensor(new.astype(np.float32)) if isinstance(new, np.ndarray) else new
            for name, new in tensors.items()
        }
        return ModelFile(_merged(self.metadata, metadata), _merged(self.tensors, replacements))

    def widened(self) -> "ModelFile":
        """The same weights, all as F32."""
        return self.changed({}, {name: tensor.values() for name, tensor in self.tensors.items()})

    def digest(self) -> str:
        """A hash of all that decides the logits: the weights and the architecture's settings."""
        prefix = self.metadata["general.architecture"] + "."
        settings = {key: value for key, value in self.metadata.items() if key.startswith(prefix)}
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for name, (data, kind) in sorted(self.tensors.items()):
            digest.update(f"{name} {kind.name} {data.shape}".encode())
            digest.update(data.tobytes())
        return digest.hexdigest()

    def writer(self, path: Path) -> gguf.GGUFWriter:
        """One that has been given the metadata."""
        metadata = dict(self.metadata)
        writer = gguf.GGUFWriter(path, metadata.pop("general.architecture"))
        for key, value in metadata.items():
            is_count = type(value) is int and value >= 0  # llama.cpp wants these unsigned
            value_type = gguf.GGUFValueType.UINT32 if is_count else None
            value_type = gguf.GGUFValueType.ARRAY if isinstance(value, bytes) else value_type
            writer.add_key_value(key, value, value_type or gguf.GGUFValueType.get_type(value))
        return writer

    def write(self, path: Path) -> Path:
        writer = self.writer(path)
        for name, (data, kind) in self.tensors.items():
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{key}": value for key, value in values.items()}


def _merged(old: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := [key for key, value in changes.items() if value is None and key not in old]:
        raise KeyError(f"cannot remove what is not there: {unknown}")
    return {key: value for key, value in {**old, **changes}.items() if value is not None}
