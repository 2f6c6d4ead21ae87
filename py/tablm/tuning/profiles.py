"""What to try first on each family of GPU."""

from collections.abc import Mapping
from dataclasses import dataclass

from tablm import gpu
from tablm.ops.naive import FAST, UNTUNED_JOBS

# The kinds of work, for each of which a variant is chosen.
JOBS = {
    "matvec": "decoding",
    "quantized": "prompts, with quantized weights",
    "dense": "prompts with float weights, and mixed-precision training",
    "exact": 'prompts with precision="exact", and f32 training',
    **UNTUNED_JOBS,
}


@dataclass(frozen=True)
class Profile:
    name: str
    measured: bool
    preferences: Mapping[str, tuple[str, ...]]  # the best first; the last runs anywhere


PORTABLE = {"matvec": ("float",), "quantized": ("tile",), "dense": ("tile",), "exact": ("tile",)}
PORTABLE |= dict.fromkeys(UNTUNED_JOBS, (FAST,))
NVIDIA = Profile(
    "nvidia",
    measured=True,
    preferences=PORTABLE
    | {
        "matvec": ("dot8-wide", "float-wide"),
        "quantized": ("matrix-large", "dot8", "tile"),
        "dense": ("matrix-large", "tile"),
    },
)
# Other engines report that 8-bit dot products, and splitting a row, both lose on Apple's GPUs.
APPLE = Profile(
    "apple",
    measured=False,
    preferences=PORTABLE
    | {"quantized": ("matrix", "register", "tile"), "dense": ("matrix", "tile")},
)
GENERIC = Profile("generic", measured=False, preferences=PORTABLE)
SOFTWARE = Profile(
    "software",
    measured=True,
    preferences=PORTABLE | dict.fromkeys(("quantized", "dense", "exact"), ("plain",)),
)


def profile_for(device: gpu.Device) -> tuple[Profile, str]:
    """The profile, and why."""
    if device.is_software:
        return SOFTWARE, "This GPU is software, which runs kernels without barriers best."
    for profile in NVIDIA, APPLE:
        if device.vendor == profile.name:
            return profile, f"The adapter's vendor is {device.vendor}."
    return GENERIC, f"There is no profile for the vendor {device.vendor or 'that is hidden'}."
