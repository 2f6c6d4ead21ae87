"""`tablm api`, as OpenAI's clients and other callers meet it."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np
import openai
import pydantic
import pytest

from tablm.host import HostError
from tablm.host.api import MOST_BODY_BYTES
from tablm.host.api_models import wanted_models
from tablm.host.browsers import find_browser
from tablm.host.wheel import CHECKOUT
from tests.harness import other_sites
from tests.host.test_cli import started, tablm
from tests.oracles import encoders, goldens

KEY, PAGE, MODEL = "sesame", "http://localhost:5173", "llama.gguf"
HELLO = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}], "temperature": 0}
ENDLESS = {**HELLO, "stream": True, "extra_body": {"ignore_eos": True}}
ENDS = "<|eot_id|>", "<|end_of_text|>"
NOTING_ITS_PID = '#!/bin/sh\necho $$ > "{note}"\nexec "{chromium}" "$@"\n'


class Api(NamedTuple):
    client: openai.OpenAI
    port: int
    browser_pid: object

    def send(self, body, path="/v1/chat/completions", method="POST", **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            body = json.dumps(body) if isinstance(body, dict | list) else body
            connection.request(method, path, body, {"Authorization": f"Bearer {KEY}"} | headers)
            response = connection.getresponse()
            return response, json.loads(response.read() or "null")


@pytest.fixture(scope="module")
def api(tool_user, searchers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    script, note = folder / "chromium", folder / "pid"
    script.write_text(NOTING_ITS_PID.format(note=note, chromium=find_browser("chromium")))
    script.chmod(0o755)
    options = "--port=0", "--precision=exact", f"--key={KEY}", f"--allow-origin={PAGE}/"
    options += "--kv=f32", "--context=2000"
    models = tool_user, searchers / "bert"
    with started(folder, "api", *models, *options, TABLM_CHROMIUM=str(script)) as process:
        address = re.search(r"http://127\.0\.0\.1:(\d+)/v1", process.stdout.readline())
        assert address, process.stderr.read()
        with openai.OpenAI(base_url=address[0], api_key=KEY, max_retries=0, timeout=200) as client:
            yield Api(client, int(address[1]), lambda: int(note.read_text()))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()
        with pytest.raises(ProcessLookupError):
            os.kill(int(note.read_text()), 0)


@pytest.fixture(scope="module")
def golden():
    with np.load(goldens.path("llama")) as file:
        return dict(file)


def test_a_chat_whole_and_streamed(api):
    chat = api.client.chat.completions
    whole = chat.create(**HELLO, max_tokens=6, logprobs=True)
    usage = {"include_usage": True}
    *chunks, last = chat.create(**HELLO, max_tokens=6, n=2, stream=True, stream_options=usage)
    for index in (0, 1):
        own = [each.choices[0] for each in chunks if each.choices[0].index == index]
        assert "".join(each.delta.content or "" for each in own) == whole.choices[0].message.content
        assert [each.finish_reason for each in own if each.finish_reason] == ["length"]
    assert len(whole.choices[0].logprobs.content) == whole.usage.completion_tokens == 6
    assert last.usage.completion_tokens == 12
    assert api.client.models.retrieve(MODEL).id == whole.model == MODEL


def test_tools_and_structured_output(api):
    class Weather(pydantic.BaseModel):
        sky: Literal["clear", "grey"]

    chat = api.client.chat.completions
    assert chat.parse(**HELLO, response_format=Weather).choices[0].message.parsed.sky
    tools = [openai.pydantic_function_tool(Weather)]
    with chat.stream(**HELLO, tools=tools, tool_choice="required") as stream:
        (choice,) = stream.get_final_completion().choices
    assert choice.finish_reason == "tool_calls"
    assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Weather)


def test_an_embedder_keeps_its_own_limit_under_a_chat_models_context(api):
    chat, embedder = (each.max_model_len for each in api.client.models.list())
    assert chat == 2000
    assert embedder <= encoders.CONTEXT


def test_embeddings_are_those_of_sentence_transformers(api):
    expected = np.load(goldens.path("encoders"))["bert/plain"]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    for form in openai.omit, "float":  # left out, the client asks for base64
        found = api.client.embeddings.create(
            model="bert", input=encoders.TEXTS, encoding_format=form
        )
        np.testing.assert_allclose([each.embedding for each in found.data], expected, atol=2e-5)
    with pytest.raises(openai.BadRequestError, match="no embedding model"):
        api.client.embeddings.create(model=MODEL, input="a")
    for route, request in ("chat/completions", HELLO), ("completions", {"prompt": "a"}):
        assert api.send({**request, "model": "bert"}, f"/v1/{route}")[0].status == 400


def complete(api, **request):
    response, body = api.send({"model": MODEL, "temperature": 0, **request}, "/v1/completions")
    assert response.status == 200, body
    return body


def test_echoed_logprobs_are_llama_cpps(api, golden):
    ids, logits = golden["ids"].tolist(), golden["logits"].astype(float)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    body = complete(api, prompt=[ids, ids[:1]], echo=True, logprobs=1, max_tokens=1)
    long, short = (choice["logprobs"] for choice in body["choices"])
    wanted = [*expected[range(7), ids[-7:]], expected[-1].max()]
    assert long["token_logprobs"][-8:] == pytest.approx(wanted, abs=5e-3)
    best = [max(top.values()) for top in long["top_logprobs"][-8:]]
    assert best == pytest.approx(expected.max(axis=1), abs=5e-3)
    assert {len(column) for column in long.values()} == {len(ids) + 1}
    assert [each is None for each in short["token_logprobs"]] == [True, False]
    assert body["usage"]["prompt_tokens"] == len(ids) + 1


def test_an_echo_is_the_prompt_as_given_and_an_end_token_is_listed(api):
    (bare,) = complete(api, prompt="Hi é!", echo=True, logprobs=0, max_tokens=0)["choices"]
    assert bare["text"] == "Hi é!"
    tokens = ["<|begin_of_text|>", "H", "i", " ", "bytes:\\xc3", "bytes:\\xa9", "!"]
    assert bare["logprobs"]["tokens"] == tokens
    assert bare["logprobs"]["text_offset"] == [0, 0, 1, 2, 3, 3, 4]
    prompt = "<|begin_of_text|>Hi é!"
    (ended,) = complete(api, prompt=prompt, echo=True, logprobs=0, regex="a")["choices"]
    assert (ended["text"], ended["finish_reason"]) == (prompt + "a", "stop")
    assert ended["logprobs"]["tokens"] in [[*tokens, "a", end] for end in ENDS]


@pytest.mark.filterwarnings("ignore:deprecated")  # as OpenAI's client calls this route
def test_clients_at_once_get_what_each_gets_alone(api, golden):
    prompts = [golden["ids"][: goldens.GREEDY_PROMPT - at].tolist() for at in range(4)]
    request = {"model": MODEL, "temperature": 0, "max_tokens": 8}

    def streamed(prompt):
        chunks = api.client.completions.create(prompt=prompt, stream=True, **request)
        return "".join(chunk.choices[0].text for chunk in chunks)

    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(streamed, prompts))
    assert texts == [
        complete(api, prompt=each, **request)["choices"][0]["text"] for each in prompts
    ]
    expected = complete(api, prompt=golden["greedy"][:8].tolist(), echo=True, max_tokens=0)
    assert texts[0] == expected["choices"][0]["text"]


def test_a_client_that_leaves_frees_its_slots(api):
    """These take all 64 for 2,000 steps, and a later request would time out behind them."""
    endless = {**HELLO, "n": 640, "ignore_eos": True}
    for stream in (True, False):
        connection = http.client.HTTPConnection("127.0.0.1", api.port)
        body, headers = json.dumps(endless | {"stream": stream}), {"Authorization": f"Bearer {KEY}"}
        connection.request("POST", "/v1/chat/completions", body, headers)
        complete(api, prompt="a", max_tokens=0)  # by now the tab has the other request too
        connection.close()
    assert api.client.chat.completions.create(**HELLO, max_tokens=1).usage.completion_tokens == 1


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("{", 400, "not JSON"),
        (b"\xff\xfe\xff", 400, "not JSON"),
        ('{"temperature": NaN}', 400, "NaN"),
        ([], 400, "a JSON object"),
        ('{"a":' * 500 + "1" + "}" * 500, 400, "nested"),
        ("[" * 100_000, 400, "not JSON"),
        ({"model": MODEL}, 400, "no messages"),
        ({**HELLO, "messages": "Hello", "stream": True}, 400, "a list of messages"),
        ({**HELLO, "messages": [{"content": "Hello"}]}, 400, "role"),
        ({**HELLO, "temperature": "hot"}, 400, "temperature"),
        ({**HELLO, "self": 1}, 400, "cannot follow self"),
        ({**HELLO, "messages": [{"role": "user", "content": "raven " * 3000}]}, 400, "context"),
        ({**HELLO, "model": ["other"]}, 404, MODEL),
        (" " * (MOST_BODY_BYTES + 1), 413, "64 MiB"),
    ],
    ids=lambda value: str(value)[-20:].strip(),
)
def test_a_bad_request_gets_openais_error(api, body, status, words):
    response, answer = api.send(body)
    assert (response.status, answer["error"]["type"]) == (status, "invalid_request_error")
    assert words in answer["error"]["message"]
    assert (answer["error"]["code"] == "context_length_exceeded") == (words == "context")


@pytest.mark.parametrize(
    "request_",
    [{"prompt": p} for p in (7, [], [[]], [1.5], [10**9], ["a", 1], {"a": 1})]
    + [{"prompt": "a", **o} for o in ({"suffix": "b"}, {"best_of": 2}, {"n": "2"}, {"echo": "y"})],
    ids=str,
)
def test_a_bad_completion_is_refused(api, request_):
    assert api.send({"model": MODEL, **request_}, "/v1/completions")[0].status == 400


def test_who_may_call(api):
    def status(method="GET", path="/v1/models", **headers):
        response, body = api.send(None, path, method, **headers)
        assert response.status < 400 or body["error"]["message"]
        return response.status, response.headers["Access-Control-Allow-Origin"]

    assert status() == status(Host=f"localhost:{api.port}") == (200, None)
    assert status(Host="rebound.example") == (403, None)
    assert status(Origin="http://localhost:5174") == status(Origin="null") == (403, None)
    assert status(Origin=PAGE) == (200, PAGE)
    assert status("OPTIONS", Origin=PAGE, Authorization="") == (204, PAGE)
    assert status(Origin=PAGE, Authorization="") == (401, PAGE)
    assert status(Authorization="Bearer é") == status(Authorization=KEY) == (401, None)
    assert status(path="/v1/responses") == (404, None)
    assert status(path="/v1/completions") == (405, None)


def test_the_client_for_javascript(api, tmp_path):
    script = shutil.copy(CHECKOUT / "tests/javascript/openai_client.mjs", tmp_path)
    (tmp_path / "node_modules").symlink_to(other_sites.npm_tools())
    command = [other_sites.node(), script, str(api.client.base_url), KEY]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=200).stdout)
    text = api.client.chat.completions.create(**HELLO, max_tokens=6).choices[0].message.content
    assert found.pop("text").startswith("Hello")
    vector = api.client.embeddings.create(model="bert", input="Hello").data[0].embedding
    assert found == {
        "models": [MODEL, "bert"],
        "vector": pytest.approx(vector, abs=1e-6),
        "whole": text,
        "streamed": text,
        "unknown": ["NotFoundError", "model_not_found"],
        "keyless": ["AuthenticationError", "invalid_api_key"],
    }


def test_a_dead_browser_fails_running_requests_and_starts_again(api):
    chat = api.client.chat.completions
    before = chat.create(**HELLO, max_tokens=3).choices[0].message.content
    with ThreadPoolExecutor(1) as pool:
        whole = pool.submit(chat.create, **ENDLESS | {"stream": False})
        stream = chat.create(**ENDLESS)
        for _ in range(8):
            next(stream)
        os.killpg(api.browser_pid(), signal.SIGKILL)
        with pytest.raises(openai.APIError, match="starting again"):
            list(stream)
        assert (whole.exception().status_code, whole.exception().code) == (
            503,
            "browser_restarting",
        )
    assert chat.create(**HELLO, max_tokens=3).choices[0].message.content == before


def test_it_says_why_it_cannot_start(tmp_path):
    (tmp_path / "broken.gguf").write_bytes(b"not a model" * 10)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port, words in (taken.getsockname()[1], "--port"), (0, "GGUF"):
            done = tablm(tmp_path, "api", "broken.gguf", f"--port={port}")
            assert (done.returncode, done.stdout) == (1, "")
            assert words in done.stderr and "Traceback" not in done.stderr


def test_the_ways_to_name_a_model(tmp_path):
    parts = [f"a [1]-0000{at}-of-00002.gguf" for at in (1, 2)]
    (tmp_path / "folder").mkdir()
    for name in (*parts, "other.gguf"):
        (tmp_path / name).touch()
    (tmp_path / "folder/config.json").symlink_to(tmp_path / "other.gguf")
    given, site = [f"files/{parts[0]}", str(tmp_path / "folder"), "gpt2", "owner/repo:Q8_0"], {}
    wanted = wanted_models(given, {}, tmp_path, site)
    assert sorted(name.partition("/")[2] for name in site) == [*parts, "folder/config.json"]
    assert [each.source for each in wanted[2:]] == given[2:]
    with pytest.raises(HostError, match=r"no file or folder missing\.gguf"):
        wanted_models(["missing.gguf"], {}, tmp_path, site)
