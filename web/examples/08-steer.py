# Steer a reply
import numpy as np

# With no model loaded, this downloads 145 MB.
model = model or await tablm.load("smollm2-135m")
texts = "I feel so very happy", "I feel so very sad"
happy, sad = [await model.activations(model.tokenizer.encode(text), last=1) for text in texts]
layer = (len(happy) - 3) // 2  # the middle one
direction = (happy[f"layer.{layer}"] - sad[f"layer.{layer}"])[0]
direction *= np.linalg.norm(sad[f"layer.{layer}"]) / np.linalg.norm(direction)
try:
    for strength in 0, 0.3, -0.3:
        await model.steer({layer: strength * direction})
        out = await model.generate("Today was", max_tokens=12, temperature=0)
        print(f"{strength:4.1f} {out.text!r}")
finally:
    await model.steer(None)
