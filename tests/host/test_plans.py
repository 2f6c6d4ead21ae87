"""What is planned for a real GPU, and who gets which steps. No kernel runs."""

import asyncio
import types
from collections import Counter

import numpy as np
import pytest

from tablm import gpu, nn, ops
from tablm.engine import cache
from tablm.engine.sampling import SamplerConfig, Sampling
from tablm.generation import stepping
from tablm.generation.decoding import Decoding
from tablm.generation.draft_lengths import DraftLengths
from tablm.generation.scheduler import Scheduler
from tablm.loading import pools
from tablm.ops import Tensor, table, variants
from tablm.ops.tilings import Product
from tablm.training.config import Config
from tablm.training.pretrainer import Pretrainer
from tests.host import paper_gpu
from tests.host.paper_gpu import PaperDevice, engine_of
from tests.host.test_dataset import synchronous

SMALLEST = {"binding_count": 8, "workgroup_memory": 16 << 10, "most_threads": 256, "vendor": ""}
SMALLEST |= {"features": frozenset(), "subgroup_size": None, "matrix_units": []}
each_model = pytest.mark.parametrize("name", ["gemma4-mix", "llama-mix", "qwen3", "qwen35-mix"])


@pytest.fixture(autouse=True)
def on_paper(monkeypatch):
    paper_gpu.install(monkeypatch)


def test_the_table_of_a_pass():
    spans = [nn.Span(2, 7, 8), nn.Span(0, 3, 6, [9, 9, 4], bidirectional=True)]
    assert dict(zip(table.LINES, table.fill(spans, 5, cached=True).tolist(), strict=True)) == {
        "position": [7, 9, 9, 4, 4],
        "sequence": [2, 0, 0, 0, 0],
        "cell": [7, 3, 4, 5, 5],
        "first_key": [0, 0, 0, 0, 0],
        "last_key": [7, 5, 5, 5, 5],
        "live": [4, 4, 4, 4, 4],
    }
    assert table.fill(spans, 4, cached=False)[2:5].tolist() == [
        [0, 1, 2, 3],
        [0, 1, 1, 1],
        [0, 3, 3, 3],
    ]


def test_a_short_pass_cuts_only_the_lookup_of_its_own_tokens():
    weight = Tensor.empty((8, 4))
    with gpu.Trace(gpu.Arena(PaperDevice())) as trace:
        ops.embed(Tensor.empty((2,), "U32"), weight)
        ops.embed(Tensor.constant(np.array([0, 5])), weight)
    assert [step.batched for step in trace.dispatches] == [True, False]


def lasting(dispatches, views):
    found = (view for step in dispatches for view in views(step) if view.storage.lasting)
    return {(view.storage, view.offset) for view in found}


@each_model
@pytest.mark.parametrize("limits", [{}, SMALLEST], ids=["nvidia", "smallest"])
@synchronous
async def test_fusion_halves_a_decode_step_and_drops_nothing(name, limits):
    engine = engine_of(name, device := PaperDevice(**limits))
    fused = (await stepping.decode_program(engine)).program.dispatches
    engine.fuse = False
    engine.discard_programs()
    plain = (await stepping.decode_program(engine)).program.dispatches
    assert len(fused) < 0.6 * len(plain)
    weights = {(w.storage, w.offset) for w in engine.network.parameters().values()}
    assert weights <= lasting(fused, lambda step: step.inputs())
    assert lasting(fused, lambda s: s.outputs()) == lasting(plain, lambda s: s.outputs())
    assert max(map(len, device.sources.values())) <= device.binding_count
    assert limits is not SMALLEST or not any("enable " in source for source in device.sources)


@each_model
@synchronous
async def test_no_dispatch_writes_a_buffer_that_it_reads_as_another_value(name):
    engine = engine_of(name, PaperDevice())
    for function, rows in (stepping.logits, 1), (stepping.logits, 4), (stepping.fill_cache, 512):
        for step in (await engine.program(function, rows)).program.dispatches:
            storages = {view.storage for view in (*step.inputs(), *step.outputs())}
            buffers = Counter(id(each.buffer) for each in storages if each.buffer)
            assert max(buffers.values()) == 1, step.kernel


@synchronous
async def test_growing_records_and_compiles_nothing():
    engine = engine_of("qwen35", device := PaperDevice(), context=10_000)
    first, before = await stepping.decode_program(engine), engine.gpu_bytes
    sources = dict(device.sources)
    await engine.cache.make_room([nn.Span(n, 0, 1000) for n in range(9)])
    assert engine.gpu_bytes > before
    assert await stepping.decode_program(engine) is first
    engine.discard_programs()
    await stepping.decode_program(engine)
    assert device.sources == sources


def scheduler_that_counts(monkeypatch, seconds=0.01, name="llama"):
    """Each step draws the length of each of its sequences. Also gives the spans of every pass."""
    engine, passes = engine_of(name, PaperDevice()), []
    queue, step = engine.queue, stepping.step

    def noted(recording, spans, *more, **options):
        passes.append([span[:3] for span in spans])
        queue(recording, spans, *more, **options)

    def counting(engine, recording, spans, options, count, is_idle):
        step(engine, recording, spans, options, count, is_idle)
        return later([[[span.start + n + 1 for span in spans] + [0] * 128] for n in range(count)])

    @types.coroutine
    def later(reports):
        return (yield from asyncio.sleep(0, np.array(reports)))

    monkeypatch.setattr(engine, "queue", noted)
    monkeypatch.setattr(stepping, "step", counting)
    monkeypatch.setattr(DraftLengths, "_seconds", lambda *_: seconds)
    return Scheduler(engine), passes


async def reply(scheduler, prompt, count):
    decoding = Decoding(
        [*prompt], len(prompt) + count, SamplerConfig(Sampling(), 0), len(prompt) - 1
    )
    tokens = [await scheduler.next(decoding) for _ in range(count)]
    scheduler.end(decoding)
    return tokens, decoding.reused


@synchronous
async def test_64_requests_share_a_pass_and_their_steps_and_more_wait(monkeypatch):
    scheduler, passes = scheduler_that_counts(monkeypatch)
    replies = await asyncio.gather(*(reply(scheduler, [n] * 3, 20) for n in range(70)))
    assert replies == [([*range(3, 23)], 0)] * 70
    assert [len(spans) for spans in passes] == [64] * 21 + [6] * 21


@pytest.mark.parametrize(
    ("name", "seconds", "longest"),
    [("llama", 2e-3, 4), ("llama", 0.02, 1), ("llama", None, 1), ("qwen35", 2e-3, 1)],
)
@synchronous
async def test_only_steps_that_are_known_to_be_short_go_in_bursts(
    name, seconds, longest, monkeypatch
):
    scheduler, passes = scheduler_that_counts(monkeypatch, seconds, name)
    assert (await reply(scheduler, [1], 50))[0] == [*range(1, 51)]
    lengths = [end - start for ((_, start, end),) in passes]
    assert (lengths[0], max(lengths), sum(lengths)) == (1, longest, 50)


@synchronous
async def test_only_a_step_that_the_gpu_waits_for_takes_several_submits(monkeypatch):
    scheduler, _ = scheduler_that_counts(monkeypatch)
    sizes = []
    monkeypatch.setattr(
        gpu.Program, "run", lambda _, share, per_submit, *more: sizes.append(per_submit)
    )
    await reply(scheduler, [1], 6)
    assert sizes[0] < 100 < 1000 < min(sizes[1:])


@synchronous
async def test_a_reader_keeps_its_place_in_bursts_until_it_falls_one_behind(monkeypatch):
    scheduler, passes = scheduler_that_counts(monkeypatch, 2e-3)
    quick, slow = (Decoding([n], 201, SamplerConfig(Sampling(), 0), 0) for n in (1, 2))
    quick.sink = lambda _: None
    running = asyncio.ensure_future(scheduler.next(quick))
    while len(slow.tokens) < 100 or slow.unread:
        await scheduler.next(slow)
        if len(slow.unread) == 3:  # the pump goes on meanwhile
            await asyncio.sleep(0)
    assert {len(spans) for spans in passes} == {2}
    while len(quick.tokens) < 190:
        await asyncio.sleep(0)
    assert len(slow.tokens) < 130
    scheduler.end(quick)
    await running


@synchronous
async def test_a_long_prompt_goes_in_parts_and_only_what_is_new_is_read_again(monkeypatch):
    scheduler, passes = scheduler_that_counts(monkeypatch)
    await reply(scheduler, [7] * 600, 1)
    assert passes == [[(0, 0, 512)], [(0, 512, 599)], [(0, 599, 600)]]
    passes.clear()
    assert (await reply(scheduler, [7] * 550 + [8] * 3, 1))[1] == 550
    assert passes == [[(1, 550, 552)], [(1, 552, 553)]]


@synchronous
async def test_a_reply_gets_a_step_after_each_pass_of_a_newcomer_and_repeats_none(monkeypatch):
    scheduler, passes = scheduler_that_counts(monkeypatch)
    running = asyncio.ensure_future(reply(scheduler, [1], 40))
    while len(passes) < 10:
        await asyncio.sleep(0)
    await reply(scheduler, [7] * 2000, 1)
    assert (await running)[0] == [*range(1, 41)]
    assert [span for spans in passes for span in spans if not span[0]] == [
        (0, n, n + 1) for n in range(40)
    ]
    parts = [at for at, spans in enumerate(passes) if spans[0][2] - spans[0][1] > 1]
    assert np.diff(parts).tolist() == [2, 2, 2]


@synchronous
async def test_requests_that_do_not_fit_together_take_turns(monkeypatch):
    monkeypatch.setattr(cache, "FIRST_TOKENS", 64)
    monkeypatch.setattr(cache, "SHARED_BYTES", 0)
    scheduler, passes = scheduler_that_counts(monkeypatch)
    monkeypatch.setattr(gpu.Arena, "bytes_held", 0)
    replies = await asyncio.gather(*(reply(scheduler, [n] * 3, 90) for n in range(3)))
    assert [tokens for tokens, _ in replies] == [[*range(3, 93)]] * 3
    assert max(map(len, passes)) == 2
    assert len(scheduler.engine.cache.room.states[0].pool) == 3  # what one needs by itself


def test_a_layer_in_training_has_no_dispatch_that_only_converts_copies_or_turns():
    def kernels(layers):
        arena = gpu.Arena(PaperDevice())
        arena.variants = {"dense": "matrix-large"}
        trainer = Pretrainer(Config(layers=layers, precision="mixed"), arena)
        return Counter(step.kernel for step in trainer._plans["gradients"])

    added = kernels(3) - kernels(2)
    assert added["attention/packed/forward"] == 1
    assert not added.keys() & {"elementwise/formula", "rope/rotate"}


@pytest.mark.parametrize("variant", ["matrix-large", "dot8", "tile"])
def test_a_product_is_split_only_while_its_tiles_are_few(variant):
    arena = gpu.Arena(PaperDevice())
    arena.variants = {"quantized": variant}

    def plan(m, n, k):
        task = Product(Tensor.empty((m, k)), Tensor.empty((n, k), "Q4_K"))
        with gpu.Trace(arena, exact=False):
            return variants.choose_tiling(task, exact=False)

    (low, many), (tall, one) = plan(32, 1536, 12288), plan(4096, 12288, 1536)
    assert low.tile_m < tall.tile_m
    assert one == 1 < many <= 12288 // variants.SHORTEST_SPLIT
    assert plan(32, 64, 256)[1] == 1


def test_weights_lie_apart_in_few_buffers_that_the_gpu_can_bind():
    arena = gpu.Arena(PaperDevice(binding_limit=4096))
    widths = {"a": 5, "b": 700, "tall": 128, "c": 192, "d": 1, "e": 1024}
    kinds = {name: ((16 if name == "tall" else 1, w), "F32") for name, w in widths.items()}
    weights = pools.allocate(arena, kinds)
    assert [part.rows for _, part in weights.pop("tall").slices()] == [8, 8]
    assert [each.offset for each in weights.values()] == [0, 256, 3072, 3840, 0]
    assert [each.storage.size for each in weights.values()] == [3856] * 4 + [4096]
