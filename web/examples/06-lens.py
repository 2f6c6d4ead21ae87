# Look through a logit lens
import numpy as np

# With no model loaded, this downloads 145 MB.
model = model or await tablm.load("smollm2-135m")
prompt = "The capital of France is"
hidden = await model.activations(prompt, keep="layer.*")
chances, words = [], []
for rows in hidden.values():
    logits = await model.lens(rows)  # what the model would say if it stopped here
    chances.append(1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1))
    words.append(model.labels(logits.argmax(1)))
heatmap(chances, list(hidden), model.labels(prompt), text=words)
