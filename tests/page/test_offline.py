"""The cache across tabs, a full disk, and the page with its server gone."""

import numpy as np
from playwright.sync_api import expect

from tablm.host.server import Server
from tablm.host.site import make_site
from tests.page.driver import CONTEXT, button, open_tab

LATE = 1_780_000  # a byte near the end of the small Llama


def test_a_closed_tab_a_second_tab_a_full_disk_and_no_network(chromium, hub, fake_hub, models):
    golden, url = np.load(models / "llama.golden.npz"), f"{fake_hub.cdn}/tiny.gguf"
    size = (models / "llama.gguf").stat().st_size
    small_pieces = "tablm.loading.weights.REQUEST_BYTES = 200_000\n"
    load = f"{small_pieces}model = await tablm.load({url!r}, context=32)\n"
    prompt = golden["ids"][:24].tolist()
    write = f"print((await model.generate({prompt}, max_tokens=4, temperature=0)).tokens)"
    right = f"{golden['greedy'][:4].tolist()}\n"
    fake_hub.state.files = {"tiny.gguf": "llama.gguf", "second.gguf": "llama.gguf"}
    fake_hub.state.faults = [{"kind": "stall", "at": LATE}]
    errors = []

    with chromium.new_context(**CONTEXT) as context:
        with Server({f"sub/{path}": content for path, content in make_site().items()}) as server:
            first, second = (open_tab(context, f"{server.url}sub/", errors) for _ in range(2))
            first.start(load)
            second.run(
                "import asyncio\n"
                "while sum(m.stored_bytes for m in await tablm.cached_models()) < 1_500_000:\n"
                "    await asyncio.sleep(0.1)"
            )
            assert sum(request["bytes"] for request in fake_hub.log) < size
            fake_hub.log = []
            second.start(load)  # it waits for the piece that the first tab is stuck on
            first.page.close()
            expect(button(second.repl, "Run")).to_be_visible()
            assert second.run(write) == right
            assert 0 < sum(request["bytes"] for request in fake_hub.log) < size - 1_500_000 + 2

            browser, origin = context.new_cdp_session(second.page), {"origin": server.url[:-1]}
            second.page.evaluate("navigator.serviceWorker.ready.then(() => {})")
            browser.send("Storage.overrideQuotaForOrigin", {**origin, "quotaSize": 1})
            said = second.run(load.replace("tiny", "second") + write)
            assert "could not be cached. The browser's storage is full" in said
            assert said.endswith(right)
            browser.send("Storage.overrideQuotaForOrigin", origin)
            assert not errors
            second.page.close()
            server.site.clear()  # for the connections that are still open
            server.routes[""] = lambda request, _: setattr(request, "close_connection", True)

        context.set_offline(True)
        fake_hub.log = []
        offline = open_tab(context, f"{server.url}sub/#repl", errors)
        assert offline.run(load + write).endswith(right)
        reader = "from tablm.packages import require\n(await require('pypdf', '')).PdfReader"
        assert offline.run(reader).endswith("PdfReader'>")
        assert not fake_hub.log
