"""tablm installs from git and from its site's wheel, and then works away from the checkout."""

import io
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tablm.host import wheel

ROOT = wheel.CHECKOUT
PIP = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"]
INSTALL_IN_THE_PAGE = f"""
import importlib.metadata, js, micropip, tablm
await micropip.install(js.URL.new({wheel.WHEEL_NAME!r}, js.location.href).href, reinstall=True)
print(importlib.metadata.version("tablm"), tablm.__file__)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def contents(folder):
    return {name: path.read_bytes() for name, path in wheel.files_under(folder)}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """What pip makes of the working tree, by way of git and the build backend."""
    clone, target = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("installed")
    for name in ("py", "shaders", "web", "docs"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("pyproject.toml", "LICENSE", ".gitignore", "README.md", "mkdocs.yml"):
        if (ROOT / name).exists():
            shutil.copy(ROOT / name, clone)
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.test"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "test")
    run(*PIP, "--target", target, f"git+{clone.as_uri()}")
    return target


def test_an_installed_tablm_serves_a_wheel_that_installs_the_same_files(installed, tmp_path):
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(installed)}}
    location = run(sys.executable, "-c", "import tablm; print(tablm.__file__)", **outside)
    assert location.startswith(str(installed))
    run(installed / "bin/tablm", "build", "site", **outside)
    run(*PIP, "--target", tmp_path / "again", tmp_path / "site" / wheel.WHEEL_NAME)
    assert contents(tmp_path / "again/tablm") == contents(installed / "tablm")
    assert run(tmp_path / "again/bin/tablm", "--version").startswith("tablm ")


def test_the_checkout_serves_the_files_that_the_backend_packs(installed):
    names = zipfile.ZipFile(io.BytesIO(wheel.build_wheel())).namelist()
    served = {name.removeprefix("tablm/") for name in names if name.startswith("tablm/")}
    assert served == set(contents(installed / "tablm"))
    assert {"web/boot.js", "gpu/replay.js", "py.typed"} <= served
    assert any(name.startswith("shaders/") and name.endswith(".wgsl") for name in served)


def test_an_installed_tablm_runs_and_needs_no_host_package_in_the_page(installed, tmp_path):
    (tmp_path / "script.py").write_text(INSTALL_IN_THE_PAGE)
    env = os.environ | {"PYTHONPATH": str(installed)}
    output = run(installed / "bin/tablm", "run", tmp_path / "script.py", env=env)
    version, location = output.splitlines()[-1].split()
    assert f"tablm-{version}-" in wheel.WHEEL_NAME
    assert location.endswith("site-packages/tablm/__init__.py")
