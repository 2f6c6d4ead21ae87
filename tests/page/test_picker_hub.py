"""The picker says which file it took from the Hub, and why."""

from playwright.sync_api import expect

from tablm.storage.hub import SHORT_NAMES
from tests.harness.hub import State
from tests.page.driver import button


def test_a_stand_in_for_a_type_or_a_file_is_named(app, hub, fake_hub, shared_page):
    repository, pinned = SHORT_NAMES["llama-3.2-1b"]
    paths = ["a/b/m-Q8_0.gguf", "a/b/m-F16.gguf", "a/b/dspark-m-Q4_K_M.gguf"]
    paths += [f"{repository}/new-Q4_K_S.gguf", f"{repository}/new-Q8_0.gguf"]
    faults = [{"kind": 403, "at": 0}]
    fake_hub.state = State(files=dict.fromkeys(paths, "llama.gguf"), faults=faults)
    app.run(f"tablm.storage.hub.HUB = {hub!r}")
    app.load_url("a/b")
    expect(app.picker).to_contain_text("no Q4_K_M, so this is the nearest type: m-Q8_0.gguf.")

    app.load_url("a/b:dspark-m-Q4_K_M.gguf")
    expect(app.picker.get_by_role("alert")).to_contain_text("is only a draft")
    choices = app.picker.get_by_role("group", name="Files to choose from").get_by_role("button")
    expect(choices).to_have_text(["m-F16.gguf", "m-Q8_0.gguf"])

    app.picker.get_by_role("combobox", name="Model").select_option("llama-3.2-1b")
    button(app.picker, "Load").first.click()
    expect(app.loaded).to_contain_text("new-Q4_K_S.gguf")
    expect(app.picker).to_contain_text(f"{pinned} is no longer in {repository}")
    assert {request["referrer"] for request in fake_hub.log} == {None}

    app.run("for each in await tablm.cached_models(): await tablm.delete_cached_model(each)\n")
    button(app.repl, "Clear").click()
    refusals = ("status of 403", "status of 404")
    shared_page[1][:] = [e for e in shared_page[1] if not any(each in e for each in refusals)]
