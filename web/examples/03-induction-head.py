# Lesson 3: find an induction head
import numpy as np

# The best known are in GPT-2. With no model loaded, this downloads 500 MB.
model = model or await tablm.load("gpt2")

# 1. Random tokens, twice over. Only a model that looks back can predict the second half.
count = 15
words = np.random.default_rng(0).integers(100, model.config.vocab_size // 5, count).tolist()
prompt = [model.tokenizer.eos_id, *words, *words]
second = np.arange(1 + count, len(prompt) - 1)  # the positions that have been seen before


async def losses(edit=None):
    """At each position, minus the log of the probability that the true next token gets."""
    logits = (await model.logits(prompt, edit=edit))[:-1]
    return np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), prompt[1:]]


usual = await losses()
plot({"loss at each position": usual})

# 2. From a repeated token, an induction head looks at what followed it the first time.
patterns = await model.activations(prompt, keep="layer.*.pattern")  # each [heads, queries, keys]
layers = [name.removesuffix(".pattern") for name in patterns]
scores = np.array([each[:, second, second - count + 1].mean(1) for each in patterns.values()])
heatmap(scores, layers)

# 3. In its attention pattern, that is a stripe below the diagonal.
layer, head = np.unravel_index(scores.argmax(), scores.shape)
print(f"The strongest is head {head} of {layers[layer]}:")
heatmap(patterns[f"{layers[layer]}.pattern"][head], model.labels(prompt), model.labels(prompt))


# 4. Does the model need them? Switch off the strongest tenth, and as a control the weakest.
def without(chosen):
    def zero(heads):
        def edit(values):  # [tokens, heads, size]
            values[:, heads] = 0

        return edit

    rows = zip(layers, chosen, strict=True)
    return {f"{name}.heads": zero(np.flatnonzero(row)) for name, row in rows if row.any()}


strong = scores >= np.quantile(scores, 0.9)
weak = scores.argsort(1).argsort(1) < strong.sum(1, keepdims=True)  # as many, in the same layers
print(f"The loss on the second half: {usual[second].mean():.2f}")
for name, chosen in ("strongest", strong), ("weakest", weak):
    loss = (await losses(without(chosen)))[second].mean()
    print(f"The {chosen.sum()} {name} heads: without them it is {loss:.2f}")
