"""The half of trained_families.py that runs in the browser."""

import numpy as np
from pyodide.http import pyfetch

import tablm
from tablm.text import ChatTemplate

expected = await (await pyfetch("files/expected.json")).json()
model = await tablm.load("files/", precision="exact", context=256, cache=False)
prompt = ChatTemplate(model.chat_template, model.tokenizer).encode(expected["messages"])
assert prompt == expected["prompt"], model.tokenizer.decode(prompt)
reply = await model.generate(prompt, max_tokens=12, temperature=0)
ours, theirs = (await model.logits(prompt, last=1))[0], np.array(expected["logits"])
error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
print(f"  logits within {error:.1e}; {reply.text!r}, {reply.finish_reason}")
assert error < 1e-4
assert reply.text == expected["reply"]
