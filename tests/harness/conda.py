"""Programs from conda-forge, for the tests that need what pip and npm do not have."""

import shutil
import subprocess

from tablm.host import HostError
from tablm.host.browsers import MissingBrowserError


def create(draft, folder, *packages):
    """Install into `draft` an environment that works once it is renamed to `folder`."""
    micromamba = shutil.which("micromamba")
    if not micromamba:
        raise MissingBrowserError(f"Installing {packages[0]} needs micromamba on PATH.")
    place = ("--prefix", draft, "--relocate-prefix", folder)
    wanted = ("--override-channels", "--channel", "conda-forge", *packages)
    command = [micromamba, "create", "--yes", "--quiet", *place, *wanted]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise HostError(f"Could not install {packages[0]}:\n{done.stdout}{done.stderr}")
