# Plot and picture the layers
import numpy as np

# With no model loaded, this downloads 145 MB.
model = model or await tablm.load("smollm2-135m")
ids = model.tokenizer.encode("Call me Ishmael.")
hidden = await model.activations(ids, last=1)
names = [name for name in hidden if "layer" in name]
states = np.vstack([hidden[name] for name in names])
sizes = np.linalg.norm(states, axis=1)
plot({"size of the last token's state": sizes})
display(states[:, :96] / sizes[:, None])
