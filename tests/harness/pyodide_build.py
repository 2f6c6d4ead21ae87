"""Pyodide's own compiler of wheels. It must run on the same version of Python as Pyodide."""

import subprocess

from tablm.host import runtime, say
from tests.harness import conda
from tests.harness.targets import optional_outside_ci

VERSION = "0.39.2"


def compile_wheel(wheel):
    """Replace a wheel, which is alone in its folder, by one of bytecode. Gives the new file."""
    folder = runtime.cache_folder() / f"pyodide-build-{VERSION}-python-{runtime.PYTHON_VERSION}"
    with optional_outside_ci():
        runtime.build_once(folder, lambda draft: _install(draft / "env", folder / "env"))
    _python(folder / "env", "pyodide_cli", "py-compile", "--silent", wheel)
    (compiled,) = wheel.parent.iterdir()
    return compiled


def _install(draft, folder):
    say(f"installing pyodide-build, once, in {folder}")
    conda.create(draft, folder, f"python={runtime.PYTHON_VERSION}", "pip")
    _python(draft, "pip", "install", "--quiet", "--no-compile", f"pyodide-build=={VERSION}")


def _python(environment, module, *arguments):
    subprocess.run([environment / "bin/python", "-I", "-m", module, *arguments], check=True)
