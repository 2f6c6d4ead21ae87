"""Measure what 32 clients of `tablm api` get in total, beside the same requests inside the tab.

    python tests/benchmarks/api_clients.py MODEL.gguf [--clients 32] [--tokens 128]

Each client writes one chat reply, and the time includes its prompt. Needs only tablm itself.
"""

import argparse
import asyncio
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

TABLM = [sys.executable, "-m", "tablm"]
GOAL = 0.85

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path)
parser.add_argument("--clients", type=int, default=32)
parser.add_argument("--tokens", type=int, default=128)
parser.add_argument("--runs", type=int, default=5)
parser.add_argument("--warm-up", type=int, default=3, help="runs that compile, and are not counted")
options = parser.parse_args()
SETTINGS = {"max_tokens": options.tokens, "temperature": 0, "ignore_eos": True}
topics = itertools.count(1000)


async def report(label, write_all):
    """`write_all` takes the conversations, and gives the tokens that were written."""
    rates = []
    for _ in range(options.warm_up + options.runs):
        texts = [f"{next(topics)} ravens: tell me about them." for _ in range(options.clients)]
        start = time.perf_counter()
        tokens = await write_all([[{"role": "user", "content": text}] for text in texts])
        rates.append(tokens / (time.perf_counter() - start))
        assert tokens == options.clients * options.tokens
    rate = statistics.median(rates := rates[options.warm_up :])
    print(f"{label}: {rate:.1f} tokens/s, from", *map(round, rates), flush=True)
    return rate


async def in_the_tab():
    import tablm
    from tablm.text.template import ChatTemplate

    model = await tablm.load(f"files/{options.model.name}", cache=False)
    template = ChatTemplate(model.chat_template, model.tokenizer)

    async def write_all(chats):
        outs = await model.generate([template.encode(chat) for chat in chats], **SETTINGS)
        return sum(len(out.tokens) for out in outs)

    await report("in the tab", write_all)


async def over_http(url, stream):
    import aiohttp

    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}

    async def write(messages):
        async with session.post(url, json={"messages": messages, **SETTINGS, **streaming}) as reply:
            reply.raise_for_status()
            if not stream:
                return (await reply.json())["usage"]["completion_tokens"]
            lines = (line async for line in reply.content if line.startswith(b"data: {"))
            chunks = [json.loads(line.removeprefix(b"data: ")) async for line in lines]
            return chunks[-1]["usage"]["completion_tokens"]

    async def write_all(chats):
        return sum(await asyncio.gather(*map(write, chats)))

    async with aiohttp.ClientSession() as session:
        return await report("clients, streamed" if stream else "clients, whole", write_all)


def main():
    files = "--files", options.model.parent
    inside = subprocess.check_output([*TABLM, "run", *files, __file__, *sys.argv[1:]], text=True)
    print(inside, end="")
    total = float(re.search(r"in the tab: (\S+)", inside)[1])
    command = [*TABLM, "api", options.model, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http\S+", server.stdout.readline())[0] + "/chat/completions"
            shares = [asyncio.run(over_http(url, stream)) / total for stream in (True, False)]
        finally:
            server.terminate()
    print("of the total in the tab: {:.1%} streamed, {:.1%} whole".format(*shares))
    sys.exit(min(shares) < GOAL)


if sys.platform == "emscripten":
    from pyodide.ffi import run_sync

    run_sync(in_the_tab())
else:
    main()
