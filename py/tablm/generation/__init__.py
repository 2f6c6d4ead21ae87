"""From an engine to text: the scheduler, streams and chat, and the passes that score or inspect."""

import sys

from tablm import javascript
from tablm.engine.adapter import Adapter
from tablm.engine.report import Logprob
from tablm.engine.sampling import Sampling
from tablm.generation.chat import Chat, Reply
from tablm.generation.drafters import Drafter
from tablm.generation.embedding import Classification
from tablm.generation.model import Model
from tablm.generation.scoring import Score
from tablm.generation.stream import Completion, Stats, Stream
from tablm.generation.tools import ToolCall

__all__ = [
    "Adapter",
    "Chat",
    "Classification",
    "Completion",
    "Drafter",
    "Logprob",
    "Model",
    "Reply",
    "Sampling",
    "Score",
    "Stats",
    "Stream",
    "ToolCall",
]

if sys.platform == "emscripten":
    javascript.accept_js_values(globals())
