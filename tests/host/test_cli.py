"""The `tablm` command, run as a user would."""

import contextlib
import http.client
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request

import numpy as np
import pytest

from tablm.host import cli, runtime, session
from tablm.host.server import Server
from tablm.host.site import make_site
from tests.harness.targets import require_browser

TABLM = [sys.executable, "-m", "tablm"]

TOUR = """
import js, sys, tablm.gpu
from pyodide.http import pyfetch
from tablm.storage.downloads import download
from neighbour import GREETING

print(GREETING, __name__, sys.argv)
print("to stderr", file=sys.stderr)
print(await (await pyfetch("files/digits", headers={"Range": "bytes=2-4"})).text())
device = await tablm.gpu.device()
print(sorted(device.features), device.binding_limit >> 20)
await download("é 1.txt", js.Blob.new(["x" * 3_000_000]))
for name in ("../escape", "taken"):
    try:
        await download(name, js.Blob.new(["x" * 3_000_000]))
    except tablm.Error as error:
        print("refused", name in str(error))
await (await js.caches.open("kept")).put("note", js.Response.new("remembered"))
sys.exit(7)
"""
RECALL = """
import js
print(await (await js.caches.match("note")).text())
def fail():
    raise KeyError("why")
fail()
"""
NO_VULKAN_DRIVER = """#!/bin/sh
case "$*" in *use-angle=vulkan*) export VK_DRIVER_FILES=/missing.json ;; esac
exec "{chromium}" "$@"
"""


def tablm(folder, *arguments, **environment):
    return subprocess.run(
        [*TABLM, *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=200,
    )


@contextlib.contextmanager
def started(folder, *arguments, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = os.environ | environment
    # A shell's background job ignores Ctrl-C, and would hand that on.
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*TABLM, *arguments], cwd=folder, env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_run_with_every_option(tmp_path, browser):
    require_browser(browser)
    (tmp_path / "tour.py").write_text(TOUR, "utf-8")
    (tmp_path / "recall.py").write_text(RECALL)
    (tmp_path / "neighbour.py").write_text("GREETING = 'héllo'", "utf-8")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/digits").write_text("0123456789")
    (tmp_path / "saved/taken").mkdir(parents=True)
    common = ["--browser", browser, "--profile", "profile"]
    smaller = ["--without", "shader-f16,subgroups,subgroup-matrix", "--default-limits"]
    folders = ["--files", "data", "--out", "saved"]

    done = tablm(tmp_path, "run", *common, "tour.py", "-n", "3", *smaller, *folders, "--", "--out")
    assert done.stdout.splitlines() == [
        "héllo __main__ ['tour.py', '-n', '3', '--out']",
        "234",
        "[] 128",
        "refused True",
        "refused True",
    ], done.stderr
    assert re.search(r"tablm: adapter: (?!none).+\nto stderr\n$", done.stderr)
    assert done.returncode == 7
    assert sorted(path.name for path in (tmp_path / "saved").iterdir()) == ["taken", "é 1.txt"]
    assert (tmp_path / "saved/é 1.txt").read_text() == "x" * 3_000_000

    done = tablm(tmp_path, "run", "recall.py", *common)
    assert (done.stdout, done.returncode) == ("remembered\n", 1)
    assert re.findall(r'File ".*/(.+)", line (\d+)', done.stderr) == [
        ("recall.py", "6"),
        ("recall.py", "5"),
    ]
    assert done.stderr.endswith("""    raise KeyError("why")\nKeyError: 'why'\n""")


FILES = """
import os, numpy as np
from pathlib import Path

print(sorted(os.listdir("files")), repr(open("files/empty").read()))
with open("files/deep/é #1.bin", "rb") as file:
    file.seek(2_999_998)
    print(file.read(), os.path.getsize(file.name))
for name in "files/new", "files/empty":
    try:
        open(name, "w")
    except PermissionError:
        print("refused")
os.mkdir("results")
np.save("results/a.npy", np.arange(3))
np.savez("/tmp/b.npz", np.arange(3))
archive = np.load("/tmp/b.npz")
left_open = open("notes.txt", "w")
left_open.write("kept")
os.chdir("results")
raise KeyError
"""


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_open_reads_files_and_what_is_written_reaches_out(tmp_path, browser):
    require_browser(browser)
    (tmp_path / "files.py").write_text(FILES, "utf-8")
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/deep/é #1.bin").write_bytes(b"x" * 2_999_998 + b"\xff\0")
    (tmp_path / "data/empty").touch()
    (tmp_path / "data/inner").symlink_to("empty")
    (tmp_path / "data/outer").symlink_to("../files.py")
    done = tablm(tmp_path, "run", "files.py", "--files=data", "--out=saved", f"--browser={browser}")
    lines = ["['deep', 'empty', 'inner'] ''", r"b'\xff\x00' 3000000", "refused", "refused"]
    assert (done.stdout.splitlines(), done.returncode) == (lines, 1), done.stderr
    assert "links out of data, such as data/outer" in done.stderr
    assert sorted(path.name for path in (tmp_path / "saved").iterdir()) == ["notes.txt", "results"]
    assert (tmp_path / "saved/notes.txt").read_text() == "kept"
    assert np.load(tmp_path / "saved/results/a.npy").tolist() == [0, 1, 2]


def test_a_worker_that_ends_is_an_error(tmp_path):
    (tmp_path / "crash.py").write_text("import asyncio, js\njs.close()\nawait asyncio.Future()")
    done = tablm(tmp_path, "run", "crash.py")
    assert done.returncode == 1
    assert "The worker ended" in done.stderr


def test_output_streams_and_ctrl_c_cleans_up(tmp_path, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("t")  # Short: Chromium keeps a socket in it.
    (tmp_path / "spin.py").write_text("print('busy', end='')\nwhile True: pass")
    with started(tmp_path, "run", "spin.py", TMPDIR=str(scratch)) as process:
        assert process.stdout.read(4) == "busy"
        assert list(scratch.glob("tablm-*"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()
    assert not list(scratch.glob("tablm-*"))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux needs Vulkan.")
def test_a_gpu_without_a_driver_is_reported_and_done_without(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(session, "has_linux_gpu", lambda: True)
    wrapper = tmp_path / "chromium"
    wrapper.write_text(NO_VULKAN_DRIVER.format(chromium=require_browser("chromium")))
    wrapper.chmod(0o755)
    monkeypatch.setenv("TABLM_CHROMIUM", str(wrapper))
    with Server(make_site()) as server, session.Session(server, "chromium", out=tmp_path) as it:
        assert "cannot reach the GPU" in capsys.readouterr().err
        assert not it.call("tablm.host.guest:describe_gpu").startswith("none")


def test_control_needs_the_token(tmp_path):
    with Server(make_site()) as server, session.Session(server, "chromium", out=tmp_path):
        stranger = http.client.HTTPConnection("127.0.0.1", server.port)
        stranger.request("POST", f"/control/{'0' * 32}/files/planted", b"x")
        assert stranger.getresponse().status == 405
        stranger.close()
    assert not list(tmp_path.iterdir())


def test_serve_from_a_copied_cache_with_no_tools(tmp_path):
    for folder in runtime.runtime_folder(), runtime.late_folder():
        shutil.copytree(folder, tmp_path / "cache" / folder.name)
    (tmp_path / "note.txt").write_text("hello")
    arguments = ["serve", "--port", "0", "--files", "."]
    with started(tmp_path, *arguments, TABLM_CACHE="cache", PATH="") as process:
        url, port = re.search(r"(http://127.0.0.1:(\d+)/)", process.stdout.readline()).groups()
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        assert fetch(url + "files/note.txt").read() == b"hello"
        assert fetch(url + "runtime/pyodide.asm.wasm").read(4) == b"\0asm"
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(url + "runner.html")
        second = tablm(tmp_path, "serve", "--port", port)
        assert second.returncode == 1
        assert "in use. Choose another with --port" in second.stderr
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (0, "")


@pytest.mark.parametrize(
    ("script", "program", "message"),
    [
        ("missing.py", "true", "missing.py"),
        ("empty.py", "no-such-browser", "TABLM_CHROMIUM"),
        ("empty.py", "false", "chromium quit with status 1"),
    ],
)
def test_what_stops_a_run_is_named(tmp_path, script, program, message):
    (tmp_path / "empty.py").touch()
    done = tablm(tmp_path, "run", script, TABLM_CHROMIUM=program)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "x.py", "--without", "f16"], "'f16' is not one of shader-f16"),
        (["run", "x.py", "--files", "nowhere"], "nowhere is not a folder"),
        (["build", __file__], "is not a folder"),
        (["serve", "--port", "70000"], "not a port"),
        (["serve", "--prot", "1"], "unrecognized arguments: --prot 1"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.parse(arguments)
    assert message in capsys.readouterr().err
