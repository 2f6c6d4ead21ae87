"""Pictures through `tablm api`, from OpenAI's own client."""

import base64
import http.server
import re
import threading

import numpy as np
import openai
import pytest

from tests.host.test_cli import started
from tests.oracles import goldens, towers
from tests.oracles.picture_files import encoded, noise


@pytest.fixture(scope="module")
def client(seers, tool_user, tmp_path_factory):
    """The tower is found beside its model."""
    models = seers / "qwen35.gguf", tool_user
    with started(
        tmp_path_factory.mktemp("api"), "api", *models, "--port=0", "--precision=exact"
    ) as process:
        address = re.search(r"http\S+", process.stdout.readline())
        assert address, process.stderr.read()
        with openai.OpenAI(base_url=address[0], api_key="-", max_retries=0, timeout=200) as client:
            yield client


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def part(url, **more):
    return {"type": "image_url", "image_url": {"url": url, **more}}


def ask(client, *parts, model="qwen35.gguf", **more):
    messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "Hello"}]}]
    return client.chat.completions.create(model=model, messages=messages, max_tokens=1, **more)


def test_the_reply_is_that_of_transformers(client):
    messages = towers.conversation(*(data_url(encoded(each)) for each in towers.pictures()))
    for message in messages[::2]:
        message["content"] = [part(p["image"]) if "image" in p else p for p in message["content"]]
    request = {"model": "qwen35.gguf", "messages": messages, "temperature": 0, "max_tokens": 2}
    whole = client.chat.completions.create(**request, logprobs=True)
    with np.load(goldens.path("towers")) as golden:
        assert whole.usage.prompt_tokens == golden["qwen35.prompt_tokens"]
    usage = {"include_usage": True}
    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options=usage)
    text = "".join(each.choices[0].delta.content or "" for each in chunks)
    assert text == whole.choices[0].message.content
    assert last.usage.prompt_tokens_details.cached_tokens > whole.usage.prompt_tokens - 32


def test_detail_and_image_tokens_bound_the_cost_of_a_large_file(client):
    photo = encoded(noise(640, 640))

    def cost(most, padding=0, **detail):
        url = data_url(photo + bytes(padding))
        return ask(
            client, part(url, **detail), extra_body={"image_tokens": most}
        ).usage.prompt_tokens

    rest = cost(64, detail="low") - 64
    assert cost(100, padding=20_000_000) - rest == 100
    assert cost(None, detail="low") - rest == 256


def test_the_server_fetches_nothing(client, tmp_path):
    asked = []

    class Noting(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    (tmp_path / "a.png").write_bytes(encoded(noise(8, 8)))
    with http.server.HTTPServer(("127.0.0.1", 0), Noting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        own, path = f"//127.0.0.1:{server.server_port}/a.png", str(tmp_path / "a.png")
        urls = [f"http:{own}", f" HTTP:{own}#data:,", own, path, f"file://{path}", "a.png"]
        for url in [*urls, [f"http:{own}"], None]:
            for each in part(url), {"type": "image_url", "image_url": url}:
                with pytest.raises(openai.BadRequestError, match="fetches nothing"):
                    ask(client, each)
        for each, words in [
            ({"type": "image", "image": f"http:{own}"}, "reads text and image_url"),
            (part(f"data:text/uri-list,http:{own}"), "is not a picture"),
        ]:
            with pytest.raises(openai.BadRequestError, match=words):
                ask(client, each)
        with pytest.raises(openai.BadRequestError, match="cannot follow images"):
            ask(client, extra_body={"images": [f"http:{own}"]})
        server.shutdown()
    assert not asked


@pytest.mark.parametrize("stream", [False, True])
def test_bad_pictures_are_the_clients_fault(client, stream):
    whole = encoded(noise(8, 8))
    for each, more, words in [
        (part(data_url(whole[:-30])), {}, "is cut off"),
        (part(data_url(whole), detail="fine"), {}, "detail must be one of"),
        (part(data_url(whole)), {"extra_body": {"image_tokens": 0}}, "image_tokens must be"),
        (part(data_url(whole)), {"model": "llama.gguf"}, "takes only text"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            ask(client, each, stream=stream, **more)
