"""GPU memory that sequences take in equal parts, share, and give back."""

from tablm import gpu
from tablm.ops import Tensor


class Pool:
    """A part is the same stretch of each of its tensors, such as one page in every layer."""

    def __init__(self, arena: gpu.Arena, count: int, unit: tuple[int, str]) -> None:
        self._arena, self._unit = arena, unit  # what a part stands for, in messages
        self._users = [0] * count
        self.free = list(reversed(range(count)))
        self._tensors: list[Tensor] = []
        self._spare: gpu.Storage | None = None

    def __len__(self) -> int:
        return len(self._users)

    @property
    def part_bytes(self) -> int:
        return sum(tensor.extent for tensor in self._tensors)

    def tensor(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        """With `shape` in each part."""
        count = len(self)
        self._tensors.append(Tensor.growing(self._arena, shape, dtype, count, self._purpose(count)))
        return self._tensors[-1]

    def take(self) -> int:
        return self.share(self.free.pop())

    def share(self, part: int) -> int:
        self._users[part] += 1
        return part

    def release(self, part: int) -> None:
        self._users[part] -= 1
        if not self._users[part]:
            self.free.append(part)

    def is_shared(self, part: int) -> bool:
        return self._users[part] > 1

    def copy(self, part: int) -> int:
        """Exchange a shared part for one with the same contents, which may be written."""
        own, largest = self.take(), max(tensor.extent for tensor in self._tensors)
        if not self._spare or self._spare.size < largest:
            self._spare = self._arena.allocate(largest)
        moves = [
            (
                each.row_range(part * each.rows, each.rows),
                each.row_range(own * each.rows, each.rows),
            )
            for each in self._tensors
        ]
        self._arena.copy_within(moves, self._spare)
        self.release(part)
        return own

    async def grow(self, count: int) -> None:
        """Nothing is compiled, since no kernel knows the count. A refusal changes nothing."""
        sizes = {tensor.storage: count * tensor.extent for tensor in self._tensors}
        await self._arena.grow(sizes, self._purpose(count))
        self.free[:0] = reversed(range(len(self), count))
        self._users += [0] * (count - len(self))

    def _purpose(self, count: int) -> str:
        return f"A cache of {count * self._unit[0]:,} {self._unit[1]}"
