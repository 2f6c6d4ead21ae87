"""`tablm.jit`: a function of tensors, recorded once and then replayed on NumPy arrays."""

import asyncio
import functools
import weakref
from collections.abc import Awaitable, Callable, Generator, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tablm import fusion, gpu, tuning
from tablm.errors import UsageError, check_range, shown
from tablm.ops import Tensor
from tablm.ops.embed import SortedTokens
from tablm.ops.shapes import check_shape
from tablm.ops.tape import Tape

MOST_RECORDINGS = 16  # of one function. Each holds the memory of its activations


class _Recording(NamedTuple):
    program: gpu.Program
    inputs: dict[int | str, Tensor]
    seed: Tensor
    result: Any
    lenders: set[gpu.Arena]  # of the weights that it uses


class _Result:
    """Unlike a coroutine, it may be dropped without being awaited."""

    def __init__(self, result: Any, arena: gpu.Arena) -> None:
        self._result, self._reads = result, {x: arena.read(x) for x in _tensors(result)}
        self._finished = None if self._reads else arena.finish()

    def __await__(self) -> Generator[Any, None, Any]:
        if self._finished:
            yield from self._finished.__await__()
        arrays = {}
        for tensor, read in self._reads.items():
            array = yield from read.__await__()
            arrays[tensor] = array.flat[0] if array.size == 1 else array
        return _replaced(self._result, arrays.__getitem__)


class Jitted:
    """From `tablm.jit`. Await a call for its result."""

    def __init__(self, function: Callable[..., Any], seed: int) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._seed, self._calls = function, seed, 0
        self._recordings: dict[Hashable, _Recording] = {}
        self._lock = asyncio.Lock()
        weakref.finalize(self, _close_all, self._recordings)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if gpu.Trace.is_open():  # it becomes part of the function that calls it
            return self._function(*arguments, **keywords)
        return self._finish(self.queue(*arguments, **keywords))

    def queue(self, *arguments: Any, **keywords: Any) -> Awaitable[Awaitable[Any]]:
        """Await it to start the work, and what that gives for the result, however much later."""
        given: list[tuple[int | str, object]] = [*enumerate(arguments), *keywords.items()]
        return self._queue({key: _as_array(value) for key, value in given})

    def close(self) -> None:
        """Free its GPU memory. Another call records it again."""
        _close_all(self._recordings)

    async def _finish(self, queued: Awaitable[Awaitable[Any]]) -> Any:
        return await (await queued)

    async def _queue(self, arrays: dict[int | str, NDArray[Any]]) -> Awaitable[Any]:
        async with self._lock:
            program, inputs, seed, result, _ = await self._recording(arrays)
            arena = program.arena
            for key, tensor in inputs.items():
                if isinstance(tensor, SortedTokens):
                    tensor.write(arena, arrays[key].ravel())
                else:
                    arena.write(tensor, arrays[key])
            arena.write(seed, np.array([self._seed, self._calls], np.uint32))
            self._calls += 1
            program.run()
            return _Result(result, arena)

    async def _recording(self, arrays: dict[int | str, NDArray[Any]]) -> _Recording:
        key = tuple((name, array.shape, array.dtype.kind == "f") for name, array in arrays.items())
        found = self._recordings.pop(key, None)
        # Its weights may have been replaced, as when a notebook's cell runs again.
        if found and any(arena.closed or arena.failed for arena in found.lenders):
            found.program.arena.close()
            found = None
        if len(self._recordings) == MOST_RECORDINGS:
            self._recordings.pop(next(iter(self._recordings))).program.arena.close()
        self._recordings[key] = found = found or await self._record(arrays)
        return found

    async def _record(self, arrays: dict[int | str, NDArray[Any]]) -> _Recording:
        arena = gpu.Arena(await gpu.device())
        try:
            arena.variants = await tuning.variants_for(arena.device)
            inputs = {
                key: Tensor.zeros(arena, array.shape)
                if array.dtype.kind == "f"
                else SortedTokens.allocate(arena, array.size)
                for key, array in arrays.items()
            }
            with Tape(arena, seed=(seed := Tensor.zeros(arena, (2,), "U32"))) as tape:
                result = self._function(
                    *(x for key, x in inputs.items() if isinstance(key, int)),
                    **{key: x for key, x in inputs.items() if isinstance(key, str)},
                )
                result = _replaced(result, _readable)
            views = (v for step in tape.dispatches for v in (*step.inputs(), *step.outputs()))
            lenders = {view.storage.arena for view in views} - {None} | {arena}
            for lender in lenders:
                lender.check()
            program = await fusion.build(tape, _tensors(result))
        except BaseException:
            arena.close()
            raise
        return _Recording(program, inputs, seed, result, lenders)


def jit(function: Callable[..., Any], *, seed: int = 0) -> Jitted:
    """Record `function` at the first call with arguments of each shape, and replay that after.

    It is called with arrays and numbers, and sees them as tensors. The tensors that it gives,
    alone or in tuples, lists and dicts, come back as arrays. `seed` decides its dropout.
    """
    if not callable(function):
        raise UsageError(f"jit takes a function, not {shown(function)}.")
    check_range("seed", seed, 0, 2**32 - 1, whole=True)
    return Jitted(function, seed)


def _close_all(recordings: dict[Hashable, _Recording]) -> None:
    while recordings:
        recordings.popitem()[1].program.arena.close()


def _as_array(value: object) -> NDArray[Any]:
    """A copy. Whole numbers in an array are ids; booleans, and a number alone, are floats."""
    try:
        array = np.array(value)
    except ValueError:  # its rows differ in length
        array = np.array(None)
    if array.dtype.kind not in "iubf" or not array.size:
        raise UsageError(f"A function under jit takes arrays and numbers, not {shown(value)}.")
    if array.dtype.kind in "iu" and array.ndim:
        return array
    check_shape(array.shape or (1,))
    return np.atleast_1d(array).astype(np.float32)


def _readable(tensor: Tensor) -> Tensor:
    """A copy, as the tensor may be f16, or a constant with no buffer."""
    if tensor.dtype == "U32":
        raise UsageError(f"{tensor} holds ids, which a function under jit cannot give back.")
    gpu.dispatch_formula(copy := Tensor.empty(tensor.shape), "{0}", [tensor])
    return copy


def _tensors(result: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _replaced(result, found.append)
    return found


def _replaced(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _replaced(item, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_replaced(item, change) for item in value]
        return getattr(value, "_make", type(value))(items)
    if value is not None:
        raise UsageError(f"A function under jit gives tensors, not {shown(value)}.")
    return None
