# Find the induction heads
import numpy as np

# Its best known are in GPT-2. With no model loaded, this downloads 500 MB.
model = model or await tablm.load("gpt2")
words = np.random.default_rng(0).integers(100, model.config.vocab_size // 5, 15).tolist()
prompt = [model.tokenizer.eos_id, *words, *words]
patterns = await model.activations(prompt, keep="layer.*.pattern")
# From a repeated token, an induction head looks at what followed it the first time.
again = np.arange(1 + len(words), len(prompt))
scores = np.array([each[:, again, again - len(words) + 1].mean(1) for each in patterns.values()])
heatmap(scores, [name.removesuffix(".pattern") for name in patterns])
layer, head = np.unravel_index(scores.argmax(), scores.shape)
print(f"The strongest is head {head} of {list(patterns)[layer]}:")
heatmap(list(patterns.values())[layer][head], model.labels(prompt), model.labels(prompt))
