"""Loading the current model again with another context."""

from playwright.sync_api import expect

PANEL = "picker = next(p for p in gc.get_objects() if type(p) is tablm.app.PickerPanel)"
ADAPT = """
run = await tablm.finetune(model, [dict(prompt="a", completion="b")] * 4)
await model.use_adapter(adapter := await run.adapter())
"""


def test_a_reload_keeps_the_picked_file_the_options_and_the_adapter(app, models, tiny):
    app.option("Context").fill("32")
    app.option("Precision").select_option("exact")
    app.pick_file(models / "llama.gguf")
    expect(app.loaded).to_contain_text("context 32")
    app.option("Precision").select_option("fast")
    app.run(f"import gc; {PANEL}{ADAPT}")
    largest = int(app.run("picker.state()['model']['largest_context']"))
    app.run(f"await picker.call('reload', {largest})")
    expect(app.loaded).to_contain_text(f"context {largest:,}")
    assert app.run("model.engine.exact, model.adapter is adapter") == "(True, True)"
    app.run(f"await picker.call('reload', {largest + 1})")
    expect(app.picker.get_by_role("alert")).to_contain_text(f"from 2 to {largest:,}")

    app.run(f"model = await tablm.load({tiny!r}); await picker.call('reload', 64)")
    expect(app.picker.get_by_role("alert")).to_contain_text("was made in Python")
