"""The cache's bookkeeping, against pages and state slots that hold the tokens themselves."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tablm import gpu, nn
from tablm.engine.cache import Cache, shared_start
from tablm.generation.feeding import Feed, next_pass
from tablm.nn.pages import PAGE, key_values
from tablm.nn.recurrent import STEPS_BACK
from tablm.ops.delta_net import NO_SLOT
from tests.host import paper_gpu
from tests.host.mutations import seeded
from tests.host.test_dataset import synchronous

ROWS, WINDOW, CONTEXT = 40, 45, 2048


class Mirror:
    """Does what kernels would, from what the cache writes to the GPU. A key is all tokens to it."""

    def __init__(self, recurrent):
        arena, self.words, self.keys, self.slots = gpu.Arena(paper_gpu.PaperDevice()), {}, {}, {}
        arena.write, arena.copy_within = self._write, self._copy
        self.cache = Cache(arena, CONTEXT, ROWS, "F16")
        room = self.cache.room
        self.layers = [room.state(n, key_values, (1, 4), n) for n in (None, WINDOW)]
        self.recurrent = room.state("tail", nn.Recurrent, (4,)) if recurrent else None

    def _write(self, view, array):
        for at, word in enumerate(np.ravel(array).tolist()):
            self.words[view.storage, view.offset // 4 + at] = word

    def _copy(self, moves, _):
        for (source, target), row in itertools.product(moves, range(PAGE)):
            old, new = (view.offset // view.stride + row for view in (source, target))
            self.keys[source.storage, new] = self.keys.get((source.storage, old))

    def _place(self, kv, sequence, cell):
        row = self.words[kv.pages.storage, sequence * kv.pages.width + cell // PAGE] * PAGE
        assert row * kv.keys.stride < kv.keys.storage.size
        return kv.keys.storage, row + cell % PAGE

    async def run(self, spans, texts):
        """`texts` has all the tokens of each sequence."""
        await self.cache.make_room(spans)
        self.cache.advance(spans)
        starts = {s.sequence: [*itertools.accumulate(texts[s.sequence], mixed)] for s in spans}
        for kv, (sequence, start, end, *_) in itertools.product(self.layers, spans):
            for cell in range(start, end):
                self.keys[self._place(kv, sequence, cell)] = starts[sequence][cell]
        for kv, (sequence, start, end, *_) in itertools.product(self.layers, spans):
            for cell in range(max(0, start - (kv.window or end) + 1), end):
                assert self.keys[self._place(kv, sequence, cell)] == starts[sequence][cell]
        for at, (sequence, start, end, *_) in enumerate(spans if self.recurrent else ()):
            words = (self.words[self.recurrent.routes.storage, 7 * at + n] for n in range(5))
            source, _, target, snapshot_rows, snapshot = words
            assert self.slots[source] == starts[sequence][start - 1] if start else source == NO_SLOT
            assert len({source, target, snapshot if snapshot_rows else None}) == 3
            self.slots[target] = starts[sequence][end - 1]
            self.slots[snapshot] = starts[sequence][start + snapshot_rows - 1]

    async def feed(self, prompts, unsettled=0):
        """Gives the feeds, and how many tokens were computed."""
        feeds, computed = [], 0
        for tokens in prompts:
            slot = self.cache.take(tokens, self, [feed.slot for feed in feeds])
            feeds.append(Feed(slot, tokens, max(0, len(tokens) - unsettled), len(slot.tokens)))
            self.cache.commit(slot, feeds[-1].settled)
        while waiting := [feed for feed in feeds if not feed.is_done]:
            spans, tokens = next_pass(self.cache, waiting, ROWS)
            await self.run(spans, {feed.slot.index: feed.tokens for feed in waiting})
            computed += len(tokens)
            for span in spans:
                count = span.end - span.start
                self.cache.slots[span.sequence].tokens += tokens[:count]
                del tokens[:count]
        assert all(feed.slot.tokens == feed.tokens for feed in feeds)
        return feeds, computed


def mixed(earlier, token):
    return hash((earlier, token))


@pytest.fixture(autouse=True)
def on_paper(monkeypatch):
    paper_gpu.install(monkeypatch)
    monkeypatch.setattr("tablm.engine.cache.FIRST_TOKENS", 128)


# Which earlier text it goes on from, and how many tokens it drops from that and adds.
PROMPT = st.tuples(st.integers(0, 20), st.sampled_from([0, 0, 1, 5, 70]), st.integers(0, 90))
# Its prompts, the tokens that they leave unsettled, those of a reply, and those run ahead.
BATCH = st.tuples(
    st.lists(PROMPT, min_size=1, max_size=3),
    *(st.integers(0, most) for most in (6, 60, STEPS_BACK)),
)


@pytest.mark.parametrize("recurrent", [False, True])
def test_every_pass_finds_the_keys_and_the_state_of_its_own_tokens(recurrent):
    @settings(seeded, max_examples=40)
    @given(st.lists(BATCH, max_size=6))
    @synchronous
    async def try_some(batches):
        mirror, texts, fresh = Mirror(recurrent), [[]], itertools.count()
        for edits, unsettled, read, ahead in batches:
            prompts = []
            for which, dropped, added in edits:
                earlier = texts[which % len(texts)]
                prompts.append(
                    [*earlier[: len(earlier) - dropped], *itertools.islice(fresh, added)]
                )
                texts.append(prompts[-1])
            feeds, _ = await mirror.feed(prompts, unsettled)
            replies = {
                f.slot.index: [*f.tokens, *itertools.islice(fresh, read + ahead)] for f in feeds
            }
            for step in range(read + ahead):
                ends = [(feed.slot.index, len(feed.tokens) + step) for feed in feeds]
                await mirror.run([nn.Span(index, end, end + 1) for index, end in ends], replies)
            for feed in feeds:
                feed.slot.tokens = replies[feed.slot.index][: len(feed.tokens) + read]
                feed.slot.holder = None
                texts.append(list(feed.slot.tokens))
                assert mirror.cache.reach(feed.slot, texts[-1]) == len(texts[-1])
                settled = feed.tokens[: feed.settled]
                assert feed.settled < feed.reused or mirror.cache.reach(feed.slot, settled) == len(
                    settled
                )
        for slot in mirror.cache.slots:
            mirror.cache.fork(slot, slot, 0)
        assert all(len(state.pool.free) == len(state.pool) for state in mirror.cache.room.states)

    try_some()


@pytest.mark.parametrize("recurrent", [False, True])
@synchronous
async def test_a_shared_start_is_computed_once_and_held_once(recurrent):
    mirror, start = Mirror(recurrent), list(range(1000))
    feeds, computed = await mirror.feed([[*start, 2000 + n, 5] for n in range(8)])
    assert (computed, [feed.reused for feed in feeds]) == (1016, [0] + [1000] * 7)
    full, window = (len(s.pool) - len(s.pool.free) for s in mirror.cache.room.states[:2])
    assert (full, window) == (1000 // PAGE + 8, 3 + 8)


@given(st.lists(st.integers(0, 1)), st.lists(st.integers(0, 1)))
def test_shared_start(a, b):
    assert shared_start(a, b) == max(n for n in range(min(len(a), len(b)) + 1) if a[:n] == b[:n])
