"""Measuring and checking the engine. Each function gives plain data that `json.dumps` takes."""

import sys

from tablm import javascript
from tablm.lab.benchmark import bench
from tablm.lab.checks import self_test
from tablm.lab.divergence import diff
from tablm.lab.own_kernels import Kernel, register_variant
from tablm.lab.probing import probe
from tablm.lab.profiling import profile
from tablm.lab.reporting import report
from tablm.lab.tuning import tune

__all__ = [
    "Kernel",
    "bench",
    "diff",
    "probe",
    "profile",
    "register_variant",
    "report",
    "self_test",
    "tune",
]

if sys.platform == "emscripten":
    javascript.accept_js_values(globals())
