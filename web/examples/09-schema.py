# Ask for a dataclass
from dataclasses import dataclass
from typing import Literal


@dataclass
class Bird:
    name: Literal["raven", "wren", "ostrich"]
    can_fly: bool
    size: Literal["small", "large"]


# With no model loaded, this downloads 145 MB.
model = model or await tablm.load("smollm2-135m")
reply = await model.chat().send("Describe an ostrich, as JSON.", schema=Bird, temperature=0)
reply.value
