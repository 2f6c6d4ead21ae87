"""tablm in other people's pages: a bare page, its worker, the example apps and JupyterLite."""

import base64
import json
import re
import zipfile
from urllib.parse import urlencode

import numpy as np
import pytest
import safetensors.numpy
from playwright.sync_api import expect

from tablm.host.server import Request, Server
from tablm.host.site import make_site
from tablm.host.wheel import CHECKOUT, WHEEL_NAME, build_wheel
from tests.harness import other_sites, pyodide_build
from tests.harness.plugin import TIMEOUT_SECONDS
from tests.oracles import encoders, goldens, small_models
from tests.page.driver import MARKUP, button

EXAMPLES = CHECKOUT / "examples"
QUESTION = "Tell me about ravens."

RUN_PYTHON = """async ([pyodideUrl, source]) => {
  const { loadPyodide } = await import(pyodideUrl);
  const pyodide = await loadPyodide();
  await pyodide.loadPackage("micropip");
  return pyodide.runPythonAsync(source);
}"""
# A worker made from a blob has no address to find anything by.
RUN_IN_WORKER = """([runPython, job]) => new Promise((resolve, reject) => {
  const script = `
    globalThis.tablmDownload = async (name, blob) => postMessage({ name, blob });
    (${runPython})(${JSON.stringify(job)}).then(
      (result) => postMessage({ result }), (error) => postMessage({ error: error.message }));`;
  const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  new Worker(url, { type: "module" }).onmessage = ({ data }) => {
    if (data.blob) {
      const href = URL.createObjectURL(data.blob);
      Object.assign(document.createElement("a"), { href, download: data.name }).click();
    } else if (data.error) reject(new Error(data.error));
    else resolve(data.result);
  };
})"""
INSTALL_AND_GENERATE = """
import json, micropip
before = set(micropip.list())
await micropip.install({wheel!r})
import tablm

model = await tablm.load({model!r})
out = await model.generate({prompt}, max_tokens=4, temperature=0)
"""
SAVE_AND_REPORT = """
await model.save("copy.safetensors")
try:
    await tablm.load("relative.gguf")
except tablm.SourceError as error:
    refusal = str(error)
json.dumps(dict(
    added=sorted(set(micropip.list()) - before),
    tokens=list(out.tokens),
    cached=[each.url for each in await tablm.cached_models() if each.complete],
    refusal=refusal,
))
"""
RUN_NOTEBOOK = """async (content) => {
  const { commands, serviceManager } = jupyterapp;
  const path = "notebook.ipynb";
  await jupyterapp.restored;
  await serviceManager.contents.save(path, { type: "notebook", format: "json", content });
  const notebook = await commands.execute("docmanager:open", { path });
  await notebook.context.ready;
  await notebook.sessionContext.ready;
  await commands.execute("notebook:run-all-cells");
  return notebook.model.toJSON().cells;
}"""

READ_FILE = "(path) => jupyterapp.serviceManager.contents.get(path, { content: true })"


class PublicRequest(Request):
    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()


@pytest.fixture(scope="module")
def public(models, tmp_path_factory):
    """The URL of a tablm site that any page may read, with the examples as files/."""
    stored = CHECKOUT / "tests/stored"
    # A random model that samples may end its reply before the first word.
    greedy = tmp_path_factory.mktemp("greedy") / "greedy.gguf"
    small_models.write("llama", greedy, {"general.sampling.temp": 0.0})
    files = {"models/": models, "stored/": stored, "greedy.gguf": greedy}
    server = Server(make_site(EXAMPLES) | files)
    server.RequestHandlerClass = PublicRequest
    with server:
        yield server.url


@pytest.fixture(scope="module")
def foreign():
    """Someone else's server, on another origin, with Pyodide and nothing of tablm's."""
    blank = b'<!doctype html><link rel="icon" href="data:,">'
    site = {"bare.html": lambda: blank, "pyodide/": other_sites.pyodide_distribution()}
    with Server(site) as server:
        yield server


@pytest.fixture
def page(page):
    """A request for another machine, such as a package index, is refused and fails the test."""
    outside = []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    page.context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), refuse)
    yield page
    assert not outside


def evaluate(page, function, argument):
    """Playwright's own would wait for ever on a Python that hangs."""
    limited = f"""(argument) => new Promise((resolve, reject) => {{
      setTimeout(() => reject(new Error("No answer in time.")), {TIMEOUT_SECONDS * 1000});
      ({function})(argument).then(resolve, reject);
    }})"""
    return page.evaluate(limited, argument)


def prompt_and_next_token():
    """Of gpt-v1.safetensors, according to PyTorch."""
    with np.load(goldens.path("saved-models")) as golden:
        return golden["ids"][:8].tolist(), golden["gpt-v1"][7].argmax()


@pytest.mark.parametrize("place", ["main thread", "worker"])
def test_a_bare_page_installs_generates_and_saves(page, public, foreign, place, console_errors):
    model = public + "stored/gpt-v1.safetensors"
    prompt, likeliest = prompt_and_next_token()
    source = INSTALL_AND_GENERATE.format(wheel=public + WHEEL_NAME, model=model, prompt=prompt)
    job = [foreign.url + "pyodide/pyodide.mjs", source + SAVE_AND_REPORT]
    asked, downloads = set(), []
    page.context.on("request", lambda request: asked.add(request.url))
    page.on("download", lambda download: downloads.append(download))
    page.goto(foreign.url + "bare.html")
    script = (RUN_IN_WORKER, [RUN_PYTHON, job]) if place == "worker" else (RUN_PYTHON, job)
    result = json.loads(evaluate(page, *script))

    assert result["added"] == ["jinja2", "markupsafe", "numpy", "tablm"]
    assert {url for url in asked if url.startswith(public)} == {public + WHEEL_NAME, model}
    assert (len(result["tokens"]), result["tokens"][0]) == (4, likeliest)
    assert result["cached"] == [model]
    advice = "give the whole URL" if place == "worker" else f"{foreign.url}relative.gguf"
    assert advice in result["refusal"]
    console_errors[:] = [error for error in console_errors if "relative.gguf" not in error]

    saved = downloads[0] if downloads else page.wait_for_event("download")
    assert saved.suggested_filename == "copy.safetensors"
    weights = safetensors.numpy.load_file(saved.path())
    original = safetensors.numpy.load_file(CHECKOUT / "tests/stored/gpt-v1.safetensors")
    assert weights.keys() == original.keys()
    assert all((weights[name] == original[name]).all() for name in original)


def test_the_wheel_works_as_pyodide_build_compiles_it(page, public, foreign, tmp_path):
    (tmp_path / WHEEL_NAME).write_bytes(build_wheel())
    wheel = pyodide_build.compile_wheel(tmp_path / WHEEL_NAME)
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if name.endswith(".py")]
    foreign.site[wheel.name] = wheel
    prompt, likeliest = prompt_and_next_token()
    source = INSTALL_AND_GENERATE.format(
        wheel=foreign.url + wheel.name, model=public + "stored/gpt-v1.safetensors", prompt=prompt
    )
    page.goto(foreign.url + "bare.html")
    job = [foreign.url + "pyodide/pyodide.mjs", source + "int(out.tokens[0])"]
    assert evaluate(page, RUN_PYTHON, job) == likeliest


def test_the_chat_app(page, public):
    query = urlencode({"model": "../greedy.gguf", "max_tokens": 4})
    page.goto(f"{public}files/chat.html?{query}")
    status, turns = page.get_by_role("status"), page.get_by_role("log").locator("p")
    expect(status).to_have_text("Ready")

    def send(text):
        count = turns.count()
        page.get_by_label("Message").fill(text)
        button(page, "Send").click()
        expect(turns).to_have_count(count + 2)
        expect(button(page, "Send")).to_be_enabled()

    send(MARKUP)
    assert status.text_content() == "Ready"
    question, answer = turns.all_text_contents()
    assert question == MARKUP
    assert answer
    assert turns.locator("*").count() == 0

    send("raven " * 5000)
    assert "context" in status.text_content()
    button(page, "New chat").click()
    expect(turns).to_have_count(0)
    send(QUESTION)
    assert status.text_content() == "Ready"
    assert turns.last.text_content()


def test_the_documents_app(page, site, models, tmp_path):
    site.server.site |= {"examples/": EXAMPLES, "llama.gguf": models / "llama.gguf"}
    site.server.site["minilm/"] = encoders.write_trained(encoders.MINILM, tmp_path / "minilm")
    query = urlencode({"model": "/llama.gguf", "embedder": "/minilm/", "max_tokens": 2})
    page.goto(f"{site.url}examples/documents.html?{query}")
    status, sources = page.get_by_role("status"), page.get_by_role("listitem")
    expect(status).to_have_text("Ready")
    (tmp_path / "sea.txt").write_text("The tide went out at six.\n\nShips came in.")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\0")
    (tmp_path / "birds.txt").write_text(f"Crows like\r\ncorn.\r\n\r\n{MARKUP}", "utf-16")
    page.get_by_label("Drop text files").set_input_files([*tmp_path.glob("*.*")])
    expect(status).to_contain_text("Skipped photo.png")

    for question, source in [
        ("What do birds eat?", "birds.txt: Crows like corn."),
        ("When was the water low?", "sea.txt: The tide went out at six."),
        (MARKUP, f"birds.txt: {MARKUP}"),
    ]:
        page.get_by_label("Question").fill(question)
        button(page, "Ask").click()
        expect(status).to_contain_text("An answer")
        assert (sources.count(), sources.first.text_content()) == (3, source)
    assert sources.locator("*").count() == 0
    assert len((EXAMPLES / "documents.html").read_text("utf-8").splitlines()) < 80


def test_the_notebook_in_jupyterlite(page, public, foreign):
    foreign.site[""] = other_sites.jupyterlite()
    notebook = json.loads((EXAMPLES / "notebook.ipynb").read_text("utf-8"))
    settings = next(cell for cell in notebook["cells"] if cell["id"] == "settings")
    settings["source"].append(
        f"\nSITE = {public!r}\nMODEL = SITE + 'models/llama.gguf'\nMAX_TOKENS, STEPS = 4, 3"
    )
    page.goto(foreign.url + "lab/index.html")
    page.wait_for_function("globalThis.jupyterapp")
    cells = evaluate(page, RUN_NOTEBOOK, notebook)
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert [output for output in outputs if output.get("name") != "stdout"] == []
    printed = {
        cell["id"]: "".join("".join(output["text"]) for output in cell.get("outputs", []))
        for cell in cells
    }
    assert printed["chat"]
    first, last = re.match(r"The loss went from (\S+) to (\S+)\.\n.", printed["train"]).groups()
    assert float(last) < float(first)
    saved = page.evaluate(READ_FILE, "moby.safetensors")
    assert len(safetensors.numpy.load(base64.b64decode(saved["content"]))["wte.weight"]) == 257
