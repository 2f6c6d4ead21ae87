"""web/tablm.js: from a page of another origin, and as a package in a Vite app."""

import json
import os
import re
import shutil
import subprocess
import urllib.request

import numpy as np
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tablm.host.server import Server
from tablm.host.wheel import CHECKOUT
from tests.harness.other_sites import NPM, node, npm_tools
from tests.host.test_cli import started, tablm
from tests.oracles import encoders, goldens
from tests.oracles.picture_files import encoded, scene
from tests.page.driver import TIMEOUT_MS
from tests.page.test_embedding import evaluate

BLANK = '<!doctype html><link rel="icon" href="data:,">'
START = """
globalThis.tablm = await import(given + "tablm.js");
globalThis.failure = (promise) => promise.then(() => "no failure", (e) => [e.name, e.message]);
globalThis.hello = { messages: [{ role: "user", content: "Hello" }], temperature: 0 };
globalThis.progress = [];
const options = { precision: "exact", cache: undefined, progress: (...p) => progress.push(p) };
globalThis.model = await tablm.load("llama.gguf", options);
"""
REPLIES_UNDER_WAY = """tablm.python(`
import asyncio
await asyncio.sleep(0.1)
sum(slot.owner is not None for slot in model.engine.cache.slots)`, { model })"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The URL of `tablm serve`, with one file as files/private."""
    (folder := tmp_path_factory.mktemp("served")).joinpath("private").write_text("mine")
    with started(folder, "serve", "--port=0", "--files=.") as process:
        yield re.search(r"http\S+", process.stdout.readline())[0]


@pytest.fixture(scope="module")
def run(chromium, served, tool_user, searchers, seers):
    """Runs the body of an async function in a page that has imported the module."""
    site = {"app/index.html": BLANK.encode, "app/llama.gguf": tool_user, "models/": searchers}
    site |= {"seers/": seers, "app/cat.png": lambda: encoded(scene())}
    with Server(site) as server, chromium.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(server.url + "app/")

        def run(body, given=None):
            return evaluate(page, f"async (given) => {{ {body} }}", given)

        run(START, served)
        yield run
        assert set(errors) <= {"unreachable"}  # which is how one test crashes Python


def test_other_origins_may_read_all_but_the_files(served):
    for path, allowed in ("tablm.js", "*"), ("files/private", None), ("%66iles/private", None):
        with urllib.request.urlopen(served + path) as response:
            assert response.headers["Access-Control-Allow-Origin"] == allowed


def test_a_relative_source_starts_at_the_page(run, tool_user):
    facts = run("return [model.name, model.context, model.notes, progress.at(-1)]")
    assert facts[:3] == ["llama.gguf", 2048, []]
    assert 0 < facts[3][0] == facts[3][1] <= tool_user.stat().st_size
    urls = run("return tablm.python('[each.url for each in await tablm.cached_models()]')")
    assert run("return location.href") + "llama.gguf" in urls


def test_a_picture_is_a_blob_or_a_url_from_the_page(run):
    first, *others, blank, refusal = run(
        """
        const mmproj = "../seers/mmproj-smolvlm.gguf";
        const seer = await tablm.load("../seers/smolvlm.gguf", { mmproj });
        const ask = (model, url) => model.chat.completions.create({
          messages: [{ role: "user", content: [{ type: "image_url", image_url: { url } }] }],
          temperature: 0, max_tokens: 1, logprobs: true, image_tokens: 16,
        }).then(({ choices }) => choices[0].logprobs.content[0].logprob);
        const blob = await (await fetch("cat.png")).blob();
        const canvas = new OffscreenCanvas(96, 64);
        canvas.getContext("2d");
        const found = [];
        const blank = await canvas.convertToBlob();
        for (const url of [blob, "cat.png", new URL("cat.png", location), blank]) {
          found.push(await ask(seer, url));
        }
        await seer.close();
        return [...found, await failure(ask(model, blob))];"""
    )
    assert others == pytest.approx([first] * 2, abs=1e-3)
    assert blank != pytest.approx(first, abs=1e-3)
    assert "takes only text" in refusal[1]


def test_replies_have_openais_shape_and_llama_cpps_tokens(run):
    with np.load(goldens.path("llama")) as golden:
        prompt, greedy = golden["ids"][: goldens.GREEDY_PROMPT].tolist(), golden["greedy"].tolist()
    whole, chunks, call, shaped, text, expected = run(
        """
        const { completions } = model.chat;
        const schema = { type: "object", properties: { a: { enum: [null] } }, required: ["a"],
          additionalProperties: false };
        const tools = [{ type: "function", function: { name: "f", parameters: schema } }];
        const format = { type: "json_schema", json_schema: { name: "a", schema } };
        const asked = new Proxy({ ...hello, max_tokens: 4, stop: null, seed: undefined }, {});
        return Promise.all([
          completions.create(asked),
          completions.create({ ...asked, stream: true }).then((each) => Array.fromAsync(each)),
          completions.create({ ...hello, tools, tool_choice: "required" }),
          completions.create({ ...hello, response_format: format }),
          model.completions.create({ prompt: given[0], max_tokens: 8, temperature: 0 }),
          tablm.python("model.tokenizer.decode(ids)", { model, ids: given[1] }),
        ]);""",
        [prompt, greedy[:8]],
    )
    whole, call, shaped = (
        ChatCompletion.model_validate(each, strict=True).choices[0].message
        for each in (whole, call, shaped)
    )
    deltas = [ChatCompletionChunk.model_validate(c, strict=True).choices[0].delta for c in chunks]
    assert "".join(each.content or "" for each in deltas) == whole.content != ""
    assert json.loads(call.tool_calls[0].function.arguments) == {"a": None}
    assert json.loads(shaped.content) == {"a": None}
    assert text["choices"][0]["text"] == expected


def test_embedding_and_reranking(run):
    response, vectors, scores, progress = run(
        """
        const [query, texts] = given, seen = [];
        const names = ["bert", "bert-reranker"];
        const loaded = names.map((name) => tablm.load(`/models/${name}/`, { precision: "exact" }));
        const [embedder, reranker] = await Promise.all(loaded);
        return [
          await embedder.embeddings.create({ input: texts, normalize: false }),
          await embedder.embed(texts, { normalize: false, progress: (...p) => seen.push(p) }),
          await reranker.rerank(query, texts.filter(Boolean)),
          seen,
        ];""",
        [encoders.QUERY, encoders.TEXTS],
    )
    with np.load(goldens.path("encoders")) as expected:
        for found in [each["embedding"] for each in response["data"]], vectors:
            np.testing.assert_allclose(found, expected["bert/plain"], atol=1e-4)
        np.testing.assert_allclose(scores, expected["bert-reranker/plain"], atol=1e-4)
    assert progress[-1] == [4, 4]


@pytest.mark.parametrize(
    ("stop", "ending"),
    [
        ("break", "no failure"),
        ("stream.controller.abort()", "no failure"),
        ("controller.abort(new RangeError('why'))", ["RangeError", "why"]),
    ],
)
def test_a_stream_that_is_left_stops_its_reply(run, stop, ending):
    assert run(f"""
        const controller = new AbortController();
        const request = {{ ...hello, ignore_eos: true, stream: true }};
        const stream = await model.chat.completions.create(request, controller);
        let during;
        const ending = await failure((async () => {{
          for await (const chunk of stream) {{
            if (!chunk.choices[0].delta.content) continue;
            during = await {REPLIES_UNDER_WAY};
            {stop};
          }}
        }})());
        return [during, ending, await {REPLIES_UNDER_WAY}];""") == [1, ending, 0]


def test_a_signal_stops_any_call(run):
    assert run(f"""
        const soon = () => ({{ signal: AbortSignal.timeout(300) }});
        const endings = await Promise.all([
          model.chat.completions.create({{ ...hello, ignore_eos: true }}, soon()),
          tablm.python("import asyncio\\nawait asyncio.sleep(1000)", {{}}, soon()),
          tablm.load("llama.gguf", {{ signal: AbortSignal.abort() }}),
        ].map(failure));
        return [...endings.map(([name]) => name), await {REPLIES_UNDER_WAY}];""") == [
        *("TimeoutError", "TimeoutError", "AbortError", 0)
    ]


@pytest.mark.parametrize(
    ("call", "name", "words"),
    [
        ("tablm.load('llama.gguf', { contxt: 1 })", "UsageError", "no option 'contxt'"),
        ("tablm.load(null)", "UsageError", "a short name"),
        ("tablm.load(new File(['not a model'], 'a.gguf'))", "FormatError", "GGUF"),
        ("tablm.load(new URL('none.gguf', location))", "MissingFileError", "app/none.gguf"),
        ("model.chat.completions.create()", "UsageError", "an object"),
        ("model.chat.completions.create({ ...hello, n: 0, stream: true })", "UsageError", "n must"),
        ("model.completions.create({ prompt: 'a '.repeat(3000) })", "ContextFullError", "2,048"),
        ("tablm.python('1 / 0')", "ZeroDivisionError", "zero"),
        ("tablm.python('raise SystemExit(3)')", "SystemExit", "3"),
        ("tablm.python('object()')", "UsageError", "cannot be given"),
        ("tablm.python('import js\\njs.fetch')", "JsException", "DataCloneError"),
    ],
)
def test_errors_keep_their_names(run, call, name, words):
    found = run(f"return failure({call})")
    assert found[0] == name and words in found[1]


def test_python_takes_and_gives_plain_values(run):
    code = """
import numpy as np
kept = [given, np.eye(2), np.float32("-inf"), (None, {1: True}), tablm.Sampling(top_k=3)]"""
    assert run(
        """
        await tablm.python(given, { given: { a: [null, 1.5, "é"] } });
        const kept = await tablm.python("kept");
        const again = await tablm.python("model", { model });
        return [...kept.slice(0, 4), kept[4].top_k, await tablm.python("given['a'][0] is None"),
          (await again.completions.create({ prompt: "a", max_tokens: 1 })).model];""",
        code,
    ) == [
        *({"a": [None, 1.5, "é"]}, [[1, 0], [0, 1]], -np.inf, [None, {"1": True}]),
        *(3, True, "llama.gguf"),
    ]


def test_closing_and_crashing(run):
    endings = run("""
        const ask = (each) => failure(each.completions.create({ prompt: "a", max_tokens: 1 }));
        const other = await tablm.load("llama.gguf", { precision: "exact" });
        await tablm.python("kept = other;", { other });
        await other.close();
        await other.close();
        const endings = [await tablm.python("kept.closed"), await ask(other), await ask(model)];
        const running = failure(tablm.python("while True: pass"));
        tablm.close();
        endings.push(await running, await ask(model), await failure(model.close()));
        endings.push(await failure(tablm.python("import os\\nos.abort()")));
        globalThis.model = await tablm.load("llama.gguf", { precision: "exact" });
        return [...endings, await ask(model)];""")
    assert [each[0] if isinstance(each, list) else each for each in endings] == [
        *(True, "UsageError", "no failure", "AbortError", "UsageError", "no failure"),
        *("CrashError", "no failure"),
    ]


@pytest.fixture(scope="module")
def vite_app(tmp_path_factory, tool_user):
    """With the package installed from what `npm pack` makes."""
    folder = tmp_path_factory.mktemp("vite")
    assert tablm(folder, "build", "--npm", "package").returncode == 0
    (app := folder / "app").joinpath("public").mkdir(parents=True)
    shutil.copy(tool_user, app / "public")
    shutil.copy(CHECKOUT / "tests/javascript/vite_app.ts", app)
    (app / "index.html").write_text(f'{BLANK}<script type="module" src="vite_app.ts"></script>')
    (app / "package.json").write_text('{"type": "module"}')
    subprocess.run([*NPM, "pack", "../package", "--silent"], cwd=app, check=True)
    subprocess.run([*NPM, "install", "--no-audit", *app.glob("*.tgz")], cwd=app, check=True)
    (folder / "node_modules").symlink_to(npm_tools())
    return app


def tool(name):
    return [node(), npm_tools() / ".bin" / name]


def test_the_types(vite_app):
    options = "--noEmit", "--strict", "--target", "esnext", "--module", "preserve"
    subprocess.run([*tool("tsc"), *options, "vite_app.ts"], cwd=vite_app, check=True)


@pytest.mark.parametrize("command", ["dev", "preview"])
def test_a_vite_app(vite_app, page, command):
    if command == "preview":
        subprocess.run([*tool("vite"), "build", "--base=/sub/"], cwd=vite_app, check=True)
    options = command, "--host=127.0.0.1", "--port=0", "--base=/sub/"
    pipes = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | {"NO_COLOR": "1"}}
    with subprocess.Popen([*tool("vite"), *options], cwd=vite_app, **pipes) as vite:
        try:
            page.goto(next(url[0] for line in vite.stdout if (url := re.search(r"http\S+", line))))
            page.wait_for_function("document.title", timeout=TIMEOUT_MS)
        finally:
            vite.terminate()
    assert json.loads(page.title()) == [True, True, 10, "UsageError"]
