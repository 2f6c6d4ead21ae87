# Patch activations from one prompt into another
import numpy as np

# The task is from Wang and others, "Interpretability in the Wild" (2022), on GPT-2.
# With no model loaded, this downloads 500 MB.
model = model or await tablm.load("gpt2")
clean = "When Mary and John went to the store, John gave a drink to"
corrupt = "When Mary and John went to the store, Mary gave a drink to"
mary, john = (model.tokenizer.encode(name)[-1] for name in (" Mary", " John"))
kept = await model.activations(clean, keep="layer.*")
labels = model.labels(clean)[-6:]


async def lead(prompt, edit=None):
    logits = await model.logits(prompt, last=1, edit=edit)
    return logits[0, mary] - logits[0, john]


def patch(name, place):
    def edit(values):
        values[place] = kept[name][place]

    return {name: edit}


# How much of the clean answer does one place of one layer bring back? In GPT-2, the difference sits
# on the repeated name until layer 7 or 8, where heads move it to the last token.
low, high = await lead(corrupt), await lead(clean)
leads = [[await lead(corrupt, patch(name, at)) for at in range(-6, 0)] for name in kept]
heatmap((np.array(leads) - low) / (high - low), list(kept), labels)
