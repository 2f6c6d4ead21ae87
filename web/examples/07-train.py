# Train a very small model
data = await tablm.dataset("moby-dick", vocab_size=260)
shape = dict(layers=1, width=16, heads=1, context=16)
small = await tablm.pretrain(data, batch=2, **shape)
plot({"loss": await small.train(40)})
out = await small.model.generate("The ", max_tokens=12)
await small.close()
out.text
