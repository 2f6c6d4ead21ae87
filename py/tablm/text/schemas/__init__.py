"""Constrained output: from a type, a schema or a pattern to a grammar, and on to an automaton."""

from tablm.text.schemas.guide import Guide, Guides
from tablm.text.schemas.targets import Target, target_in, target_of

__all__ = ["Guide", "Guides", "Target", "target_in", "target_of"]
