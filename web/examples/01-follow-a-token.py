# Lesson 1: follow a token
import numpy as np

# With no model loaded, this downloads 145 MB.
model = model or await tablm.load("smollm2-135m")
prompt = "The capital of France is"

# 1. The tokenizer cuts the text into tokens, and gives each its number.
ids = model.tokenizer.encode(prompt, bos=model.tokenizer.adds_bos)
labels = model.labels(ids)
for token, label in zip(ids, labels, strict=True):
    print(f"{token:>7}  {label!r}")

# 2. Each number picks a row of the embedding table. From here on, a token is a vector.
seen = await model.activations(ids, keep=["embed", "layer.*", "layer.*.pattern", "logits"])
print("The vectors:", seen["embed"].shape, "The last begins:", seen["embed"][-1, :4])

# 3. In each layer, attention lets a token take from those before it.
patterns = [name for name in seen if name.endswith(".pattern")]
print("Where the last token looks, on average over the heads:")
looks = {name.removesuffix(".pattern"): seen[name][:, -1].mean(0) for name in patterns}
heatmap(list(looks.values()), list(looks), labels)


def softmax(logits):
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


# 4. Each layer adds to the vectors. The logit lens asks what the model would say if it stopped.
layers = [name for name in seen if name.startswith("layer.") and name not in patterns]
guesses = [softmax(await model.lens(seen[name])) for name in layers]
words = [model.labels(each.argmax(1)) for each in guesses]
print("The best guess for the next token, and its probability:")
heatmap([each.max(1) for each in guesses], layers, labels, text=words)

# 5. The head gives every token of the vocabulary a score, its logit.
chances = softmax(seen["logits"][-1])
best = np.argsort(-chances)[:5]
for token, label in zip(best, model.labels(best), strict=True):
    print(f"{chances[token]:6.1%}  {label!r}")

# 6. The sampler picks one. At temperature 0 that is the likeliest. Then all of it runs again.
reply = await model.generate(ids, max_tokens=8, temperature=0, ignore_eos=True)
print(repr(reply.text))
print("Its first token and the top of the list agree:", reply.tokens[0] == best[0])
