# Stream a reply
# With no model loaded, this downloads 145 MB.
model = model or await tablm.load("smollm2-135m")
chat = model.chat(system="Be brief.")
reply = chat.stream("Why is the sky blue?", max_tokens=32)
async for text in reply:
    print(text, end="")
