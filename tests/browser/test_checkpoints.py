"""Named runs in browser storage: resuming, surviving damage, and moving between browsers."""

import contextlib
import warnings

import numpy as np
import pytest

import tablm
from tablm import browser
from tablm.formats import safetensors
from tablm.storage import locks
from tablm.storage.folders import Folder
from tablm.storage.remote import open_source
from tests.browser.runs import delete_all_runs, downloaded, picked, started, state_bytes, text_data
from tests.browser.support import fetch, golden
from tests.oracles.training_cases import settings

pytestmark = pytest.mark.targets("core")


async def folder_of(entry):
    return await (await (await Folder.root()).folder("runs")).folder(entry)


async def rewrite(entry, slot, change):
    folder = await folder_of(entry)
    data = (await (await folder.file(slot)).arrayBuffer()).to_bytes()
    async with folder.writing(slot) as stream:
        await stream.write(browser.to_js(change(data)))


def flip_a_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


async def listed():
    return [(saved.name, saved.step) for saved in await tablm.saved_runs()]


def untimed(run):
    return [step._replace(tokens_per_second=0) for step in run.history], run.evaluations


@pytest.mark.parametrize("changes", [{}, {"precision": "mixed"}], ids=["f32", "mixed"])
async def test_a_resumed_run_is_the_same_bit_for_bit(training, changes):
    async with started(training, eval_every=2, **changes) as whole:
        await whole.train(8)
        expected = await state_bytes(whole)
    async with started(training, name="halves", eval_every=2, **changes) as first:
        await first.train(3)
        await first.close()
        second = await tablm.pretrain(name="halves")
        await second.train(5)
        assert await state_bytes(second) == expected
        assert untimed(second) == untimed(whole)


async def test_the_same_call_again_resumes_and_another_is_refused(training):
    async with started(training, name="mine") as run:
        await run.train(2)
        with pytest.raises(tablm.UsageError, match="no setting"):
            await tablm.pretrain(name="mine", layer=3)
        assert not run.closed
        with pytest.raises(tablm.UsageError, match="saved with layers=2"):
            await tablm.pretrain(name="mine", layers=3)
        with pytest.raises(tablm.UsageError, match="batch × accumulation = 4"):
            await tablm.pretrain(name="mine", batch=2)
        with pytest.raises(tablm.UsageError, match="other data"):
            await tablm.pretrain(await tablm.dataset(text="other " * 99), name="mine")
        with pytest.raises(tablm.UsageError, match="No run named 'yours'"):
            await tablm.pretrain(name="yours")
        again = await tablm.pretrain(run.data, name="mine", **settings("gpt", eval_every=7))
        assert (again.step, again.config.eval_every, run.closed) == (2, 7, True)


@contextlib.contextmanager
def full_disk(after_writes):
    refuse = browser.evaluate("""(left) => {
      const kinds = [FileSystemWritableFileStream.prototype, FileSystemSyncAccessHandle.prototype];
      const writes = kinds.map(({ write }) => write);
      kinds.forEach((kind, at) => (kind.write = function (data) {
        if (left-- <= 0) throw Object.assign(new Error("No room"), { name: "QuotaExceededError" });
        return writes[at].call(this, data);
      }));
      return () => kinds.forEach((kind, at) => (kind.write = writes[at]));
    }""")
    restore = refuse(after_writes)
    try:
        yield
    finally:
        restore()


async def test_a_full_disk_loses_neither_the_last_save_nor_the_open_run(training):
    async with started(training, name="full") as run:
        await run.train(1)
        await run.train(1)
        with full_disk(after_writes=9):
            for saving in (lambda: run.train(1), run.checkpoint, run.close):
                with pytest.raises(tablm.StorageError, match="storage is full"):
                    await saving()
        assert (await listed(), run.step, run.closed) == ([("full", 2)], 3, False)
        await (await run._store.latest())[1].verify()
        assert await run._store.folder.names() == ["checkpoint-a", "checkpoint-b", "data-0"]
        await run.close()
        assert (await tablm.pretrain(name="full")).step == 3


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, lambda data: data[:-100], lambda data: bytes(len(data))],
    ids=["a bit", "cut short", "zeros"],
)
async def test_a_damaged_slot_gives_way_to_the_other(training, damage):
    async with started(training, name="worn") as run:
        await run.train(1)
        await run.train(1)
        expected = await state_bytes(run)
        await run.close()
        await rewrite("run-worn", "checkpoint-b", damage)
        with pytest.warns(UserWarning, match="Going on from step 1"):
            run = await tablm.pretrain(name="worn")
        await run.train(1)
        assert await state_bytes(run) == expected
        await run.close()

        await rewrite("run-worn", "checkpoint-a", damage)  # that save spared the only good slot
        with warnings.catch_warnings(action="ignore"):
            run = await tablm.pretrain(name="worn")
        assert await state_bytes(run) == expected
        await run.close()

        await rewrite("run-worn", "checkpoint-b", damage)
        with pytest.raises(tablm.FormatError, match="No whole checkpoint"):
            await tablm.pretrain(run.data, name="worn")


async def test_a_run_that_another_tab_holds_is_left_alone(training, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE_MS", 200)
    async with started(training, name="theirs") as run:
        await run.train(1)
        await run.close()
        release = await locks.acquire("tablm run theirs")
        for call in (tablm.pretrain(name="theirs"), tablm.delete_run("theirs")):
            with pytest.raises(tablm.StorageError, match="open in another tab"):
                await call
        await release()
        assert await listed() == [("theirs", 1)]


async def test_list_export_delete_and_import(training):
    name = "Blåbær: 1/2"
    async with started(training, name=name) as run:
        await run.train(2)
        (saved,) = await tablm.saved_runs()
        assert (saved.name, saved.step, saved.total_steps) == (name, 2, 50)
        assert (saved.data, saved.problem) == ("pasted text", None)
        file_name, data = await downloaded(tablm.export_run(name))
        assert file_name == "Blåbær_ 1_2.tablm"
        await run.train(2)
        expected = await state_bytes(run)

        with pytest.raises(tablm.UsageError, match="exists"):
            await tablm.import_run(picked(data, file_name))
        assert await tablm.import_run(picked(data, file_name), "copy") == "copy"
        assert await listed() == [(name, 4), ("copy", 2)]
        await tablm.delete_run(name)
        assert (await listed(), run.closed) == ([("copy", 2)], True)
        for call in (tablm.delete_run(name), tablm.export_run(name)):
            with pytest.raises(tablm.UsageError, match=r"Saved runs: \['copy'\]"):
                await call

        copy = await tablm.pretrain(name="copy")
        await copy.train(2)
        assert await state_bytes(copy) == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_a_bit, "checksum does not match"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: b"", "is empty"),
        (lambda data: data.replace(b'version":"1"', b'version":"9"', 1), "Update tablm"),
        (lambda data: data.replace(b'"checkpoint"', b'"checkpoinT"', 1), "holds no checkpoint"),
    ],
    ids=["a bit", "cut short", "empty", "later version", "no checkpoint"],
)
async def test_a_damaged_export_is_refused_and_leaves_nothing(training, damage, message):
    await delete_all_runs()
    with pytest.raises(tablm.Error, match=message):
        await tablm.import_run(picked(damage(await fetch(training + "run-v1.tablm")), "x.tablm"))
    assert await listed() == []


async def check_the_version_1_run(training):
    """It is the "gpt" case after five steps, so it must go on as PyTorch did."""
    try:
        run = await tablm.pretrain(name="old run")
        assert run.data.fingerprint == (await text_data(training)).fingerprint
        assert (run.step, run.evaluations[0].step, run.samples[0].text[:3]) == (5, 5, "The")
        await run.train(4)
    finally:
        await delete_all_runs()
    expected = (await golden(training, "training-gpt"))["losses"][:9]
    np.testing.assert_allclose([step.loss for step in run.history], expected, atol=1e-4)


async def test_a_version_1_export_opens(training):
    assert await tablm.import_run(training + "run-v1.tablm") == "old run"
    await check_the_version_1_run(training)


async def test_a_version_1_folder_in_browser_storage_opens(training):
    file, folder = await open_source(training + "run-v1.tablm"), await folder_of("run-old%20run")
    parts = (await safetensors.read_header(file.read, file.size, file.name)).tensors
    for name, part in (("checkpoint-b", parts["checkpoint"]), ("data-0", parts["data-0"])):
        async with folder.writing(name) as stream:
            await stream.write(await file.fetch(part.offset, *part.shape))
    await check_the_version_1_run(training)
