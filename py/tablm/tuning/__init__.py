"""Choosing kernels for the GPU at hand: a shipped profile, then the tuner, then the user's pins."""

from tablm.tuning.tuner import Tuner, at_work, can_run, tuner_for, variants_for

__all__ = ["Tuner", "at_work", "can_run", "tuner_for", "variants_for"]
