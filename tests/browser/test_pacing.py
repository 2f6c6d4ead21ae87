"""The time of a submit, on pretended GPUs with pretended clocks."""

from types import SimpleNamespace

import numpy as np

import tablm
from tablm import browser
from tablm.generation import stepping
from tablm.gpu import adapter
from tablm.gpu.work import work_of
from tests.browser.runs import started
from tests.browser.support import error, golden, pretend
from tests.browser.test_scoring import counting_rows
from tests.browser.test_training import check_first_gradients

# It is `slowness` times slower than the nominal GPU, and reports no sooner than `late` ms from now.
SIMULATION = """(Pace, caution) => ({
  now: 0, busyUntil: 0, late: 0, slowness: 1, waiting: [], asked: 0,
  onSubmittedWorkDone() {
    this.asked++;
    return new Promise((go) => this.waiting.push([this.busyUntil, go]));
  },
  start() { this.pace = new Pace(this, caution, () => this.now); return this; },
  program: (count, ...work) => Array.from({ length: count }, () => ({ work })),
  async run(program, share = 1, keys = 0) {
    const times = [];
    this.pace.run(program, program, share, keys, 512, (steps) => {
      const [fixed, rows, perKey] = steps[0].work;
      times.push(this.slowness * steps.length * (fixed + share * (rows + perKey * keys)));
      this.busyUntil = Math.max(this.busyUntil, this.now) + times.at(-1);
    });
    this.now += this.late;
    for (const [time, go] of this.waiting.splice(0)) {
      this.now = Math.max(this.now, time);
      go();
      await new Promise((go) => setTimeout(go));
    }
    this.now = Math.max(this.now, this.busyUntil);
    return times;
  },
}).start()"""
STEP, PROMPT = (300, 0.05, 0.02, 0, 0), (400, 0.3, 4, 0, 0)  # about those of a 2B model


def simulated(slowness, caution=1):
    simulation = browser.evaluate(SIMULATION)(adapter.pace_class(), caution)
    simulation.slowness = slowness
    return simulation


async def test_a_slow_gpu_is_safe_at_once_and_smooth_after_one_run():
    slow = simulated(40)
    step = slow.program(*STEP)
    assert 500 < max(await slow.run(step)) < 2000
    assert max(await slow.run(step)) < 35
    # Another program starts from that, and takes the rows that keep each dispatch short.
    prompt = slow.program(400, 0.3, 20, 0, 0)
    assert 200 < max(await slow.run(prompt, slow.pace.share(prompt, 0))) < 275
    assert not slow.pace.overlong
    await slow.run(prompt)
    assert slow.pace.overlong


async def test_a_fast_gpu_takes_a_step_in_one_submit_and_is_seldom_timed():
    fast = simulated(0.1)
    step = fast.program(*STEP)
    assert {len(await fast.run(step)) for _ in range(200)} == {1}
    assert fast.asked <= 2 * 3  # in 420 ms


async def test_late_news_and_short_prompts_leave_a_fast_gpu_fast():
    fast = simulated(0.01)
    prompt = fast.program(*PROMPT)
    await fast.run(prompt)
    fast.now, fast.late = fast.now + 1000, 25  # a short pass is mostly such delay
    await fast.run(prompt, 0.01)
    fast.late = 0
    assert len(await fast.run(prompt)) == 1
    fast.now, fast.slowness = fast.now + 1000, 3  # the tab is frozen for 5 s
    await fast.run(prompt)
    fast.slowness = 0.01
    assert [len(await fast.run(prompt)) > 1 for _ in range(2)] == [True, False]


async def test_a_gpu_that_slows_down_is_followed():
    laptop = simulated(1)
    step = laptop.program(*STEP)
    await laptop.run(step)
    laptop.slowness, laptop.now = 20, laptop.now + 1000
    await laptop.run(step)
    assert max(await laptop.run(step)) < 35


async def test_attention_takes_fewer_rows_as_the_keys_grow():
    laptop = simulated(1)
    whole, windowed = (laptop.program(30, 0, 1, 0.02, most) for most in (1 << 17, 512))
    assert laptop.pace.share(whole, 1000) == laptop.pace.share(windowed, 100_000) == 1
    assert max(await laptop.run(whole, laptop.pace.share(whole, 100_000), 100_000)) <= 250.001


async def test_after_each_loss_a_device_gets_less(monkeypatch):
    monkeypatch.setattr(adapter, "_choice", adapter._Choice())
    names = dict.fromkeys(("vendor", "architecture", "description"), "")
    info = SimpleNamespace(subgroupMinSize=4, subgroupMaxSize=4, subgroupMatrixConfigs=[], **names)
    program, shares = simulated(1).program(1, 0, 1000, 0, 0), []
    handle = (await tablm.gpu.device()).handle
    for reason in "destroyed", "unknown", "unknown", "unknown", "unknown":
        device = adapter.Device(SimpleNamespace(info=info), handle)
        shares.append(device.pace.share(program, 0))
        device._on_lost(SimpleNamespace(message="", reason=reason))
    assert shares == [1 / 4, 1 / 4, 1 / 16, 1 / 64, 1 / 64]


async def pretend_slow(monkeypatch):
    """No dispatch is short enough. Gives the count of the dispatches of each submit."""
    pace, submits = browser.evaluate("""(Pace) => {
      const pace = new Pace({ onSubmittedWorkDone: () => new Promise(() => {}) }, 1e9);
      const [run, submits] = [pace.run.bind(pace), []];
      pace.run = (...given) =>
        run(...given.slice(0, -1), (steps) => submits.push(steps.length) && given.at(-1)(steps));
      return [pace, submits];
    }""")(adapter.pace_class())
    await pretend(monkeypatch, pace=pace)
    return submits


async def test_a_slow_gpu_gives_the_same_answers_from_small_passes(models, monkeypatch):
    submits = await pretend_slow(monkeypatch)
    model = await tablm.load(f"{models}llama.gguf", precision="exact", context=80)
    expected, passes = await golden(models, "llama"), counting_rows(model, monkeypatch)
    ids, seen = expected["ids"].tolist(), []
    await model.generate(ids, max_tokens=1, processor=lambda _, x: seen.append(x + 0))
    assert error(seen[0], expected["logits"][-1]) < 1e-4
    model.engine.cache.forget()
    assert error((await model.logits(ids))[-len(expected["logits"]) :], expected["logits"]) < 1e-4
    assert (len(ids) > 32, max(passes), set(submits)) == (True, 16, {1})

    replies = await model.generate([[5 + n, 6] for n in range(17)], max_tokens=2, ignore_eos=True)
    assert (len(replies), max(passes)) == (17, 16)

    # The guess of the work counts each product with a weight, and the keys.
    program = (await model.engine.program(stepping.logits, 80)).program
    matrices = [shape for shape in model.weights.values() if len(shape) == 2]
    products = 2e-9 * 80 * sum(map(np.prod, matrices[1:]))  # but for the embeddings
    works = [work_of(step) for step in program.dispatches]
    assert products < sum(work.rows for work in works) < 3 * products
    assert sum(work.per_key > 0 for work in works) == model.config.layers
    assert len(await program.time_dispatches()) == len(works)  # though each is submitted alone
    model.close()


async def test_training_is_cut_into_submits_too(training, monkeypatch):
    submits = await pretend_slow(monkeypatch)
    async with started(training) as run:
        await check_first_gradients(run, await golden(training, "training-gpt"))
    assert set(submits) == {1}
