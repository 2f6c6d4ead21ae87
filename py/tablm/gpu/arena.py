"""One owner's GPU buffers: allocating, writing, reading and freeing them."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import GPUError, OutOfMemoryError, UsageError
from tablm.gpu.adapter import Device
from tablm.gpu.view import Storage, View, round_up

NUMPY_TYPES = {"F32": np.float32, "F16": np.float16, "U32": np.uint32}
OVERLONG = (
    " One kernel may have run for too long. If that happens again, train with a smaller batch and "
    "more accumulation, or use a shorter text, a smaller picture or a smaller model."
)


@functools.cache
def _replayer_class() -> JsValue:
    return browser.evaluate((Path(__file__).parent / "replay.js").read_text("utf-8"))


class Arena:
    """The buffers of one model or one training run, freed together by `close`.

    Calls queue their work and return. A fault surfaces at the next wait, and at all later ones.
    """

    def __init__(self, device: Device, limit: int | None = None) -> None:
        self.device, self._limit = device, limit
        self.replayer = _replayer_class().new(device.handle, device.pace)
        self.scratch: list[Storage] = []  # shared by the programs, which run one at a time
        self.variants: dict[str, str] = {}  # for each job, the kernel that its programs use
        self.lender: Arena | None = None  # of weights that its programs read
        self.closed = False
        self.growths = 0  # after each, programs bind the new buffers
        self._storages: set[Storage] = set()
        self._constants: dict[bytes, Storage] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def bytes_held(self) -> int:
        return sum(storage.size for storage in self._storages)

    @property
    def failed(self) -> bool:
        return bool(self.device.lost or self.replayer.fault)

    def allocate(self, size: int, purpose: str = "A tensor") -> Storage:
        """A buffer of zeros."""
        self.check()
        if size > self.device.binding_limit:
            raise OutOfMemoryError(
                f"{purpose} needs {size / 2**20:,.0f} MiB in one buffer, and this GPU allows "
                f"{self.device.binding_limit / 2**20:,.0f} MiB."
            )
        if self._limit and self.bytes_held + size > self._limit:
            raise OutOfMemoryError(f"It needs more than the limit of {self._limit / 1e6:,.0f} MB.")
        size = round_up(max(size, 1), 16)
        storage = Storage(size, self.replayer.allocate(size), lasting=True, arena=self)
        self._storages.add(storage)
        return storage

    async def grow(self, sizes: Mapping[Storage, int], purpose: str) -> None:
        """Move each to a buffer of at least that size. A refusal changes nothing."""
        sizes = {storage: size for storage, size in sizes.items() if size > storage.size}
        if not sizes:
            return
        async with self.tentatively():
            larger = [self.allocate(size, purpose) for size in sizes.values()]
        for old, new in zip(sizes, larger, strict=True):
            self.replayer.copy(old.buffer, 0, new.buffer, 0, old.size)
            old.buffer, old.size, new.buffer = new.buffer, new.size, old.buffer
            self.free(new)
        self.growths += 1

    @contextlib.asynccontextmanager
    async def tentatively(self) -> AsyncIterator[None]:
        """For a block that allocates, and never waits. If the GPU refuses, it gives those buffers
        back, and the fault does not spoil the arena.
        """
        own, before = self.replayer, set(self._storages)
        trial = self.replayer = _replayer_class().new(self.device.handle, self.device.pace)
        try:
            try:
                yield
            finally:
                self.replayer, added = own, self._storages - before
            await trial.settle()
            self.check()  # it may have been closed during the wait
            self._raise_for(trial.fault)
        except BaseException:
            for storage in added:
                self.free(storage)
            self.scratch = [each for each in self.scratch if each not in added]
            raise

    def buffer_of(self, storage: Storage) -> JsValue:
        """A constant is uploaded when it is first asked for."""
        if storage.content is None:
            return storage.buffer
        if storage.content not in self._constants:
            copy = self._constants[storage.content] = self.allocate(storage.size)
            self.replayer.write(copy.buffer, 0, browser.to_js(storage.content))
        return self._constants[storage.content].buffer

    def free(self, storage: Storage) -> None:
        """Work that is already queued may still use the buffer."""
        if storage in self._storages:
            self._storages.remove(storage)
            if storage.buffer:
                storage.buffer.destroy()

    def close(self) -> None:
        for storage in list(self._storages):
            self.free(storage)
        self.replayer.close()
        self.closed = True

    def write(self, view: View, array: NDArray[Any]) -> None:
        """Overwrite the start of `view` with the bytes of `array`."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if data.size % 4:
            data = np.pad(data, (0, -data.size % 4))
        self.write_bytes(view, browser.to_js(data))

    def write_bytes(self, view: View, data: JsValue) -> None:
        """The same from a JavaScript buffer, which never enters Python's heap."""
        self.replayer.write(view.storage.buffer, view.offset, data)

    def copy(self, source: View, target: View) -> None:
        """Between whole rows of two buffers."""
        places = source.storage.buffer, source.offset, target.storage.buffer, target.offset
        self.replayer.copy(*places, source.extent)

    def copy_within(self, moves: Sequence[tuple[View, View]], spare: Storage) -> None:
        """Each from one place in a buffer to another, which WebGPU does only by way of a second."""
        places = [(a.storage.buffer, a.offset, b.offset, a.extent) for a, b in moves]
        self.replayer.copyWithin(browser.to_js(places), spare.buffer)

    def read(self, view: View) -> Awaitable[NDArray[Any]]:
        """The values as they are after the work queued so far, however late this is awaited."""
        return self.read_bytes(view, lambda data: _values(data, view, 1).reshape(view.shape))

    def read_bytes(
        self, view: View, unpack: Callable[[JsValue], Any] | None = None
    ) -> Awaitable[Any]:
        """The same as an ArrayBuffer, which never enters Python's heap."""
        copy = self.replayer.read(view.storage.buffer, view.offset, round_up(view.extent, 4))
        return _Checked(self, copy, unpack)

    async def read_into(self, view: View, target: JsValue) -> None:
        """Fill a Uint8Array from the start of `view`, which must not change meanwhile."""
        await _Checked(self, self.replayer.readInto(target, view.storage.buffer, view.offset), None)

    def finish(self) -> Awaitable[None]:
        """Waits for the work queued so far, however late this is awaited."""
        return _Checked(self, self.replayer.finish(), None)

    async def settle(self) -> None:
        """Waits for the GPU's verdict on the calls so far, but not for their work."""
        await self.replayer.settle()
        self.check()

    def check(self) -> None:
        if self.closed:
            raise UsageError("This model or run is closed. Open it again to use it.")
        if self.lender and self.lender.closed and not self.device.lost:
            raise UsageError(
                "The model that this run adapts is closed. Load it, and resume the run."
            )
        if self.device.lost:
            raise GPUError(
                f"The GPU was lost ({self.device.lost}). Try again: a model then reloads itself, "
                "and a named run goes on from its checkpoint."
                + (OVERLONG if self.device.pace.overlong else "")
            )
        self._raise_for(self.replayer.fault)

    def _raise_for(self, fault: JsValue) -> None:
        if fault:
            if fault.kind == "memory":
                raise OutOfMemoryError(
                    f"{self.device.description} ran out of memory on the way to "
                    f"{self.bytes_held / 1e6:,.0f} MB.",
                    advice="Close other models and tabs, or load a smaller model or a shorter "
                    f"context. The GPU said: {fault.message}",
                )
            raise GPUError(f"The GPU refused some work. Load the model again. {fault.message}")


class Readings:
    """The values of a view after each of `count` runs of a program, which takes them in the same
    submit. Give it to `Program.run`, and then await it.
    """

    def __init__(self, arena: Arena, view: View, count: int = 1) -> None:
        self._arena, self._view, self.count = arena, view, count
        self.promise: JsValue = None

    @property
    def request(self) -> tuple[object, ...]:
        """As replay.js takes it."""
        return self.count, self._view.storage.buffer, self._view.offset, self._view.extent

    def __await__(self) -> Generator[Any, None, NDArray[Any]]:
        data = yield from _Checked(self._arena, self.promise, None).__await__()
        return _values(data, self._view, self.count).reshape(self.count, *self._view.shape)


def _values(data: JsValue, view: View, count: int) -> NDArray[Any]:
    """[count, rows, width] from that many copies of the view's bytes."""
    dtype = np.dtype(NUMPY_TYPES[view.dtype])
    strides = view.extent, view.stride, dtype.itemsize
    return np.ndarray((count, view.rows, view.width), dtype, data.to_memoryview(), strides=strides)


class _Checked:
    """A promise whose value is given out only if the GPU reported no fault before it.

    Unlike a coroutine, it may be dropped without being awaited.
    """

    def __init__(self, arena: Arena, promise: JsValue, unpack: Any) -> None:
        self._arena, self._promise, self._unpack = arena, promise, unpack

    def __await__(self) -> Generator[Any, None, Any]:
        value = yield from self._promise.__await__()
        self._arena.check()
        return self._unpack(value) if self._unpack else value
