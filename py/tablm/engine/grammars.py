"""The automata of constrained replies, on the GPU. There each step works out its own mask."""

import weakref
from dataclasses import dataclass

import numpy as np

from tablm import gpu
from tablm.ops import Tensor
from tablm.ops.sample import Grammars
from tablm.text.schemas import Guide
from tablm.text.schemas.automaton import Automaton

UNGUIDED = 0xFFFFFFFF


@dataclass
class _Copy:
    origin: int  # its first row of the table
    room: int
    states: int = 0  # that have been sent
    changes: int = 0


class GrammarTable:
    """The automata lie one below the other, each with room to grow."""

    def __init__(self, arena: gpu.Arena, slots: int) -> None:
        self._arena, self._has_spellings = arena, False
        spellings, table = (Tensor.growing(arena, (1, width), "U32") for width in (4, 256))
        self.tensors = Grammars(spellings, table, Tensor.zeros(arena, (slots,), "U32"))
        self._guides = weakref.WeakValueDictionary[int, Guide]()  # by their slots
        self._copies: dict[Automaton, _Copy] = {}
        self._end = 0
        self._send_origins()

    async def assign(self, slot: int, guide: Guide | None) -> None:
        """Also sends what has been added to its automaton."""
        self._guides.pop(slot, None)
        if guide:
            await self._send_spellings(guide)
            await self._make_room(guide.automaton)
            self._guides[slot] = guide
            for automaton, copy in self._copies.items():
                self._send(automaton, copy)
        self._send_origins()

    async def _send_spellings(self, guide: Guide) -> None:
        if not self._has_spellings:
            starts, data = guide.spellings
            packed = np.concatenate([starts.astype(np.uint32).view(np.uint8), data])
            await self._arena.grow({self.tensors.spellings.storage: packed.size}, "A grammar")
            self._arena.write(self.tensors.spellings, packed)
            self._has_spellings = True

    async def _make_room(self, automaton: Automaton) -> None:
        table, copy = self.tensors.table, self._copies.get(automaton)
        if copy and len(automaton) <= copy.room:
            return
        placed = [automaton]
        if (self._end + len(automaton.table)) * table.stride > table.storage.size:
            placed = list({automaton, *(guide.automaton for guide in self._guides.values())})
            size = 2 * sum(each.table.nbytes for each in placed)
            await self._arena.grow({table.storage: size}, "A grammar")
            self._copies, self._end = {}, 0
        for each in placed:
            self._copies[each] = _Copy(self._end, len(each.table))
            self._end += len(each.table)

    def _send(self, automaton: Automaton, copy: _Copy) -> None:
        first = min([copy.states, *automaton.changes[copy.changes :]])
        if first < len(automaton) <= copy.room:
            place = self.tensors.table.row_range(copy.origin + first, 1)
            self._arena.write(place, automaton.table[first : len(automaton)])
            copy.states, copy.changes = len(automaton), len(automaton.changes)

    def _send_origins(self) -> None:
        origins = np.full(self.tensors.origins.width, UNGUIDED, np.uint32)
        for slot, guide in self._guides.items():
            origins[slot] = self._copies[guide.automaton].origin
        self._arena.write(self.tensors.origins, origins)
