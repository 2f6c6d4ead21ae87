"""A LoRA adapter, kept as NumPy arrays so that it outlives the run and the GPU that made it."""

import numpy as np

from tablm import browser, gpu, models, nn
from tablm.errors import UsageError
from tablm.formats import adapter_files
from tablm.formats.adapter_files import Head, Order, Pairs
from tablm.formats.floats import Floats
from tablm.ops import Tensor
from tablm.storage.downloads import check_file_name, download


class Adapter:
    """From `run.adapter()` or `tablm.load_adapter`. `pairs` has each layer's a and b: its matrix
    acts as w + b·a. Its rows and columns are in the order of transformers. If they are given
    `interleaved`, they come in that of a GGUF. A classifier has a `head` too.
    """

    def __init__(
        self,
        name: str,
        network: nn.Network,
        pairs: Pairs,
        alpha: float,
        *,
        interleaved: bool,
        head: Head | None = None,
    ) -> None:
        self.name, self.architecture = name, network.architecture
        self.rank = max(len(pair.a) for pair in pairs.values())
        self.alpha, self.pairs, self.head = alpha, pairs, head
        self._check_fit(network)
        if not (family := models.published(network)):
            raise UsageError(f"An adapter cannot be made for a {self.architecture}.")
        self._family, self._multimodal = type(family), family.is_multimodal
        self._orders, self._merged = family.gguf_orders(), family.merged_matrices()
        self._unknown_to_peft = family.unknown_to_peft
        if interleaved:
            self.pairs = self._reordered({n: each.inverse() for n, each in self._orders.items()})

    def __repr__(self) -> str:
        return f"<Adapter {self.name}: rank {self.rank} on {len(self.pairs)} matrices>"

    async def save(self, file_name: str, *, multimodal: bool | None = None) -> None:
        """Download it: NAME.gguf for llama.cpp, or NAME.zip, which holds a PEFT folder.

        `multimodal` says whether transformers keeps the text model inside a larger one. By
        default, that is taken to be so for Gemma 4, Mistral 3, and Gemma 3 from 4B up.
        """
        await download(file_name, browser.blob(self.file_parts(file_name, multimodal)))

    def file_parts(self, file_name: str, multimodal: bool | None = None) -> list[bytes]:
        if not isinstance(file_name, str) or not file_name.endswith((".gguf", ".zip")):
            raise UsageError(
                f"An adapter is saved as NAME.gguf or NAME.zip, not {file_name!r:.60}."
            )
        check_file_name(file_name)
        if file_name.endswith(".gguf"):
            if self.head:
                raise UsageError("A GGUF adapter has no place for a classifier. Save NAME.zip.")
            pairs = self._reordered(self._orders) if self._family.gguf_interleaves else self.pairs
            return list(adapter_files.gguf_parts(pairs, self.alpha, self.architecture))
        if unknown := [name for name in self.pairs if name.endswith(self._unknown_to_peft)]:
            raise UsageError(
                f"transformers holds this model's {unknown[0]} in another form, so PEFT could not "
                'read the adapter. Save NAME.gguf, or fine-tune with targets="attention".'
            )
        names = self._family.spellings()
        inside = self._multimodal if multimodal is None else multimodal
        pairs = adapter_files.split(self.pairs, self._merged)
        return [adapter_files.peft_zip(pairs, self.alpha, names, inside, self.head)]

    def pairs_for(self, network: nn.Network) -> Pairs:
        """With rows and columns in this network's order."""
        self._check_fit(network)
        return self._reordered(self._orders) if network.interleaved else self.pairs

    def place(self, network: nn.Network, arena: gpu.Arena) -> dict[str, nn.LowRank]:
        """Its weights on the GPU, for this network."""
        pairs = self.pairs_for(network)

        def upload(values: Floats) -> Tensor:
            tensor = Tensor.zeros(arena, values.shape, purpose="An adapter")
            arena.write(tensor, values.astype(np.float32))
            return tensor

        return {name: nn.LowRank(upload(a), upload(b)) for name, (a, b) in pairs.items()}

    def _reordered(self, orders: dict[str, Order]) -> Pairs:
        return {name: orders.get(name, Order()).of(pair) for name, pair in self.pairs.items()}

    def _check_fit(self, network: nn.Network) -> None:
        other = f"The adapter {self.name} was made for another model"
        if network.architecture != self.architecture:
            raise UsageError(f"{other}: a {self.architecture}, not a {network.architecture}.")
        layers = network.linears()
        for name, (a, b) in self.pairs.items():
            if name not in layers:
                raise UsageError(
                    f"{other}: it changes {name:.100}, which is no matrix of this one."
                )
            if (made_for := (len(b), a.shape[1])) != layers[name].weight.shape:
                raise UsageError(
                    f"{other}: its {name} is {made_for}, not {layers[name].weight.shape}."
                )
        width = network.parameters()["token_embd.weight"].width
        if self.head and self.head.weight.shape[1] != width:
            raise UsageError(f"{other}: its head is {self.head.weight.shape}, not {width} wide.")
