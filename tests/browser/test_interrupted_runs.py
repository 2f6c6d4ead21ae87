"""Runs that are deleted, closed or given bad data at the worst moment."""

import asyncio
import datetime
import json
from unittest import mock

import pytest

import tablm
from tablm import browser
from tablm.formats import example_files
from tablm.storage.folders import Folder
from tests.browser.runs import delete_all_runs, picked, started
from tests.browser.support import fetch

on_core = pytest.mark.targets("core")


async def runs_folder():
    return await (await Folder.root()).folder("runs")


async def leave(entry, *names):
    """Files in a run's folder, as a browser that was killed leaves them."""
    folder = await (await runs_folder()).folder(entry)
    for name in names:
        async with folder.writing(name) as stream:
            await stream.write("left over")
    return folder


@on_core
async def test_an_export_outlives_the_run(training, monkeypatch):
    """A browser reads a download some time after it was handed over."""
    await delete_all_runs()
    downloads = browser.evaluate("[]")
    keep = browser.evaluate("(downloads) => async (name, blob) => { downloads.push(blob); }")
    monkeypatch.setattr(browser.scope(), "tablmDownload", keep(downloads))
    original = await fetch(training + "run-v1.tablm")
    name = await tablm.import_run(picked(original, "run.tablm"))
    await tablm.export_run(name)
    await tablm.delete_run(name)
    assert (await downloads[0].arrayBuffer()).to_bytes() == original


@on_core
async def test_what_a_crash_leaves_is_listed_and_cleared(training):
    await delete_all_runs()
    await leave("run-old%20run", "data-0", "data-1")
    (saved,) = await tablm.saved_runs()
    assert "first save has not finished" in saved.problem
    with pytest.raises(tablm.UsageError, match="cannot be exported"):
        await tablm.export_run("old run")

    await tablm.import_run(training + "run-v1.tablm")
    folder = await leave("run-old%20run", "checkpoint-b.crswap", "checkpoint-b.draft")
    with pytest.raises(tablm.UsageError, match="exists"):  # which has taken the lock
        await tablm.import_run(training + "run-v1.tablm")
    assert await folder.names() == ["checkpoint-a", "data-0"]
    await tablm.delete_run("old run")

    with pytest.raises(tablm.UsageError, match="No run named"):
        await tablm.pretrain(name="a typo")
    assert "run-a%20typo" not in await (await runs_folder()).names()


@on_core
async def test_a_run_can_be_given_its_own_data_again(training):
    await delete_all_runs()
    name = await tablm.import_run(training + "run-v1.tablm")
    data = (await tablm.pretrain(name=name)).data  # it reads the stored file
    run = await tablm.pretrain(data, name=name)
    await run.checkpoint()
    text = await data.describe()[1][0].text()
    await tablm.delete_run(name)
    assert text.encode() == await fetch(training + "text.txt")


@on_core
async def test_bad_data_ends_a_loop_with_a_save_and_a_save_can_be_deleted(training, monkeypatch):
    async with started(training, name="spoilt") as run:
        batch = run.data.batch

        async def bad_third_batch(seed, index, *shape):
            if index == 2:
                raise tablm.FormatError("line 3 is not JSON")
            return await batch(seed, index, *shape)

        monkeypatch.setattr(run.data, "batch", bad_third_batch)
        with pytest.raises(tablm.FormatError):
            await run.train(5)
        assert [saved.step for saved in await tablm.saved_runs()] == [2]

        arena, writing, deleting = run._trainer.arena, asyncio.Event(), asyncio.Event()

        async def stalled_read(*_):
            writing.set()
            await deleting.wait()
            await asyncio.sleep(0.1)
            arena.check()

        monkeypatch.setattr(arena, "read_into", stalled_read)
        saving = asyncio.ensure_future(run.checkpoint())
        await writing.wait()
        deleting.set()
        await tablm.delete_run("spoilt")
        with pytest.raises(tablm.UsageError, match="closed"):
            await saving
        assert await tablm.saved_runs() == []


async def test_fine_tuning_goes_on_another_day_after_its_base_was_closed(models, monkeypatch):
    async def base():
        model = await tablm.load(f"{models}llama.gguf", precision="exact")
        model.chat_template = '{{ strftime_now("%d") }}' + model.chat_template
        return model

    await delete_all_runs()
    file = json.dumps({"prompt": "æøå", "completion": "ok"}, ensure_ascii=False).encode()
    monkeypatch.setattr(example_files, "LARGEST_FILE", len(file))  # the run's own copy is larger
    # As in the stored fine-tuning run, so that no more kernels have to be compiled.
    call = {"name": "dated", "rank": 1, "targets": "attn_k", "context": 64, "eval_every": 1}
    with mock.patch("tablm.text.sandbox.datetime") as clock:
        clock.now.return_value = datetime.datetime(2025, 3, 9)
        first = await tablm.finetune(await base(), picked(file, "a.jsonl"), **call)
        with pytest.raises(tablm.UsageError, match="adapts is closed"):
            async for _ in first.steps(9):
                first.base.close()
        assert (await first.adapter()).rank == 1

        clock.now.return_value = datetime.datetime(2025, 3, 10)
        second = await tablm.finetune(await base(), **call)
    assert second.data.examples.fingerprint != first.data.examples.fingerprint
    assert second.history == first.history != []
    await second.train(1)  # with nothing held out, there is nothing to evaluate
    await delete_all_runs()
    second.base.close()


@pytest.mark.targets("core", "firefox")
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("FileSystemFileHandle", "createWritable"),
        ("FileSystemWritableFileStream", "write"),
        ("WritableStream", "close"),
    ],
)
async def test_a_cancelled_write_leaves_no_lock_on_its_file(monkeypatch, kind, method):
    prototype = getattr(browser.scope(), kind).prototype
    announced = browser.evaluate(
        "(call, tell) => function (...given) { tell(); return call.apply(this, given); }"
    )
    writing = asyncio.ensure_future(leave("cancelled", "file"))
    cancelling = announced(getattr(prototype, method), browser.once(writing.cancel))
    monkeypatch.setattr(prototype, method, cancelling)
    with pytest.raises(asyncio.CancelledError):
        await writing
    await (await runs_folder()).remove("cancelled")
    assert "cancelled" not in await (await runs_folder()).names()
