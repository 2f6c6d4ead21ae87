"""Streaming a file's weights into GPU buffers. Python directs the bytes and never holds them."""

from collections import deque
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import dataclass, replace

from tablm import browser, gpu, nn
from tablm.arguments import Progress
from tablm.browser import JsValue
from tablm.errors import FormatError, UnsupportedError
from tablm.formats.gguf import TensorInfo, other_types
from tablm.formats.transformers_tensors import AdjustedTensor, StackedTensor
from tablm.gpu.view import round_up
from tablm.loading import pools
from tablm.ops import SlicedTensor, Tensor
from tablm.ops.repack import QUANTIZED_AT_LOAD, quantize, repack
from tablm.ops.tensor import as_matrix
from tablm.storage.sources import Source
from tablm.storage.threads import Scratch
from tablm.tasks import together

REQUEST_BYTES = 16 << 20
REQUESTS_AT_ONCE = 4
MOST_AHEAD = 4  # times as many, for a large model: they arrive while Python is busy
LARGEST_GAP = 1 << 20  # unused bytes that are read along with their neighbours
MOST_CHUNK_ROWS = 1 << 15  # within one axis of the repacking grid


@dataclass(frozen=True)
class Chunk:
    """Some rows of a weight, and where the file has them."""

    offset: int
    rows: Tensor
    info: TensorInfo

    @property
    def size(self) -> int:
        return self.rows.rows * gpu.layout(self.info.type).file_bytes(self.rows.width)

    @property
    def on_disk(self) -> bool:
        return isinstance(self.rows, nn.DiskTable)

    @property
    def needs_kernel(self) -> bool:
        converts = self.rows.dtype != _type_given(self.info)
        return not self.on_disk and (converts or gpu.layout(self.rows.dtype).extra_bytes > 0)

    @property
    def given_size(self) -> int:
        return self.rows.rows * gpu.layout(_type_given(self.info)).file_bytes(self.rows.width)


def _type_given(info: TensorInfo) -> str:
    """Of the bytes that go to the GPU."""
    info = info.parts[0] if isinstance(info, StackedTensor) else info
    return "F32" if isinstance(info, AdjustedTensor) else info.type


def check(weights: Mapping[str, Tensor], tensors: Mapping[str, TensorInfo], file: str) -> None:
    """Refuse a file that does not hold these weights, before anything is allocated."""
    for name, weight in weights.items():
        if name not in tensors:
            raise FormatError(f"{file} lacks the tensor {name}.")
        info = tensors[name]
        if weight.shape not in (info.shape, as_matrix(info.shape)):
            raise FormatError(
                f"In {file}, {info.name} has the shape {info.shape}, "
                f"where the file's own settings call for {weight.shape}."
            )
        if info.type not in gpu.weight_types():
            raise UnsupportedError(
                f"{file} stores {info.name} as {info.type}. tablm reads "
                f"{', '.join(gpu.weight_types())}: "
                f"choose another file, such as {other_types(file)}."
            )
        is_vector = len(info.shape) == 1 or name.endswith(".bias")
        if is_vector and gpu.layout(info.type).quantized:
            raise UnsupportedError(
                f"{file} stores the vector {info.name} as {info.type}, not as floats."
            )


def type_on_gpu(info: TensorInfo, quantize: str | None = None) -> str:
    """The file's own, unless it is a matrix of floats that can be quantized."""
    given = _type_given(info)
    if quantize and len(info.shape) > 1 and not gpu.layout(given).quantized:
        return given if info.shape[-1] % gpu.layout(quantize).block_weights else quantize
    return given


def allocate(network: nn.Module, tensors: Mapping[str, TensorInfo], arena: gpu.Arena) -> None:
    """Give every weight its buffers, in the type that the file has it in."""
    own = network.parameters()
    room = pools.allocate(arena, {n: (w.shape, type_on_gpu(tensors[n])) for n, w in own.items()})
    network.bind(lambda name, _: room[name])


def _cut(weight: Tensor, info: TensorInfo) -> Iterator[Chunk]:
    if isinstance(info, StackedTensor):
        size = info.shape[1]
        for first_row, part in weight.slices():
            for start in range(0, part.rows, size):
                yield from _cut(
                    part.row_range(start, size), info.parts[(first_row + start) // size]
                )
        return
    if isinstance(info, AdjustedTensor) and isinstance(weight, SlicedTensor):
        raise UnsupportedError(f"{info.name} is too large for one buffer of this GPU. Use a GGUF.")
    if len(weight.shape) == 1 or isinstance(info, AdjustedTensor):
        yield Chunk(info.offset, weight, info)
        return
    row_bytes = gpu.layout(info.type).file_bytes(weight.width)
    # Sixteen rows are a multiple of 256 bytes on the GPU, so each chunk can be bound by itself.
    most = min(MOST_CHUNK_ROWS, max(16, REQUEST_BYTES // row_bytes // 16 * 16))
    for first_row, part in weight.slices():
        for start in range(0, part.rows, most):
            rows = part.row_range(start, min(most, part.rows - start))
            yield Chunk(info.offset + (first_row + start) * row_bytes, rows, info)


def _requests(chunks: list[Chunk]) -> Iterator[tuple[int, int, list[Chunk]]]:
    """The start, the end and the chunks of each. Neighbours share one, as hosts limit their number.

    Small gaps are always read, so a cached file has the same bytes however it was cut.
    """
    group: list[Chunk] = []
    end = 0
    for chunk in chunks:
        near = chunk.offset - end <= LARGEST_GAP
        if group and (not near or chunk.offset + chunk.size - group[0].offset > REQUEST_BYTES):
            yield group[0].offset, max(end, chunk.offset) if near else end, group
            group = []
        group.append(chunk)
        end = max(end, chunk.offset + chunk.size)
    yield group[0].offset, end, group


async def fill(
    weights: Mapping[str, Tensor],
    tensors: Mapping[str, TensorInfo],
    source: Source,
    arena: gpu.Arena,
    progress: Progress | None = None,
) -> JsValue:
    """Write each weight from the file's tensor of its name, reading in the file's order.

    Gives the bytes of the table that stays on disk, if there is one, as a Blob.
    """
    check(weights, tensors, source.name)
    for name, weight in weights.items():
        wanted = weight.dtype if weight.dtype in QUANTIZED_AT_LOAD else None
        if type_on_gpu(tensors[name], wanted) != weight.dtype:
            raise UnsupportedError(f"{source.name} must hold {name} as {weight.dtype}.")
    chunks = [chunk for name, w in weights.items() for chunk in _cut(w, tensors[name])]
    chunks.sort(key=lambda chunk: chunk.offset)
    total, done = sum(chunk.size for chunk in chunks), 0
    largest = max((chunk.given_size for chunk in chunks if chunk.needs_kernel), default=4)
    staging = Tensor.zeros(arena, (round_up(largest, 4) // 4,), "U32")
    requests, kept = _requests(chunks), {}
    usual = max([REQUEST_BYTES, *(chunk.size for chunk in chunks)])
    largest_request = min(source.size, usual + 2 * LARGEST_GAP)
    uploads: deque[Awaitable[None]] = deque()

    async def work() -> None:
        nonlocal done
        scratch = Scratch(largest_request)
        for start, end, group in requests:
            if all(chunk.on_disk for chunk in group):
                blob = await source.blob(start, end - start)
                kept[start] = blob.slice(0, sum(chunk.size for chunk in group))
            else:
                data, *converters = await together(
                    source.view(start, end - start, scratch),
                    *(_converter(chunk, staging, arena) for chunk in group),
                )
                for chunk, converter in zip(group, converters, strict=True):
                    part = data.subarray(chunk.offset - start, chunk.offset - start + chunk.size)
                    if chunk.on_disk:
                        kept[chunk.offset] = browser.blob([part])
                    else:
                        _place(chunk, part, converter, staging, arena)
                # The next fetch overlaps this upload. With no wait, a fast source would pile up.
                uploads.append(arena.finish())
                if len(uploads) > REQUESTS_AT_ONCE:
                    await uploads.popleft()
            done += sum(chunk.size for chunk in group)
            if progress:
                progress(done, total)

    if progress:
        progress(0, total)
    # Each worker has the memory for one request. Together they take a twelfth of a large model's.
    affordable = sum(chunk.size for chunk in chunks if not chunk.on_disk) // (12 * REQUEST_BYTES)
    workers = min(max(affordable, REQUESTS_AT_ONCE), MOST_AHEAD * REQUESTS_AT_ONCE)
    # Each kind's kernel is compiled now, or the download would wait behind the network's kernels.
    kinds = {(chunk.info.type, chunk.rows.dtype, chunk.rows.width): chunk for chunk in chunks}
    await together(
        *(work() for _ in range(workers)),
        *(_converter(chunk, staging, arena) for chunk in kinds.values()),
    )
    await arena.finish()
    arena.free(staging.storage)
    return browser.blob([kept[offset] for offset in sorted(kept)])


def whole_words(part: JsValue) -> JsValue:
    """A Uint8Array, made a multiple of four bytes as WebGPU demands."""
    if part.length % 4 == 0:
        return part
    padded = browser.scope().Uint8Array.new(round_up(part.length, 4))
    padded.set(part)
    return padded


async def _converter(chunk: Chunk, staging: Tensor, arena: gpu.Arena) -> gpu.Program | None:
    if not chunk.needs_kernel:
        return None
    rows, given = chunk.rows, _type_given(chunk.info)
    with gpu.Trace(arena) as trace:
        if rows.dtype == given:
            repack(staging, rows)
        else:
            quantize(replace(Tensor.empty(rows.shape, given), storage=staging.storage), rows)
    return await gpu.Program.build(trace)


def _place(
    chunk: Chunk, part: JsValue, converter: gpu.Program | None, staging: Tensor, arena: gpu.Arena
) -> None:
    if isinstance(chunk.info, AdjustedTensor):
        part = browser.to_js(chunk.info.values(part.to_bytes()).astype("<f4").tobytes())
    arena.write_bytes(staging if converter else chunk.rows, whole_words(part))
    if converter:
        converter.run()
