"""Maths and coloured code, as `drawMarkdown` gives them to every panel."""

import pytest
from playwright.sync_api import expect

from tablm.host.server import Server
from tablm.host.site import write_site
from tests.page.driver import CONTEXT, MARKUP, open_tab

DRAW = """async (drafts) => {
  const { drawMarkdown } = await import("./markdown.js");
  const root = Object.assign(document.createElement("div"), { className: "markdown" });
  document.querySelector(".transcript").replaceChildren(root);
  for (const text of drafts) drawMarkdown(root, text);
}"""
BOTH = "$$\\sum_i x_i$$\n\n```rust\nfn main() {}\n```"


def draw(app, *drafts):
    app.page.evaluate(DRAW, drafts)
    return app.transcript


def expect_both(shown):
    expect(shown.locator(".katex annotation")).to_have_text("\\sum_i x_i")
    expect(shown.locator(".hljs-keyword")).to_have_text("fn")


def test_the_libraries_are_fetched_when_first_needed(app):
    def fetched():
        return {name for name in ("katex", "highlightjs") if name in " ".join(app.requested)}

    draw(app, "Only $5.\n\n```python\npass\n```\n```\nplain\n```")
    assert not fetched()
    app.run(f"type('Note', (), dict(_repr_markdown_=lambda self: {BOTH!r}))()")
    expect_both(app.transcript.last)
    assert fetched() == {"katex", "highlightjs"}


@pytest.mark.parametrize(
    ("text", "inline", "displayed"),
    [
        (r"So \(a*b*c\), or $a_1 + b_1$.", ["a*b*c", "a_1 + b_1"], []),
        (r"So \[a \\ b\] and $$c$$.", [], [r"a \\ b", "c"]),
        ("So:\n\\[\na\n=\n- b\n\\]\nand\n$$\nc\n\n+ d\n$$", [], ["a = - b", "c + d"]),
        ("1. **Let $x$ be**\n   $$\n   y\n   - 1\n   $$\n> $z$", ["x", "z"], ["y - 1"]),
        (r"2*3 is $a*b$; the $n$th; $ x^2 $, $ y $; 长$5$米", ["a*b", "n", "x^2", "y", "5"], []),
        (r"2*3 is \(a*b\)", ["a*b"], []),
        (r"Pay $5 if $p < \$2$.", [r"p < \$2"], []),
        (r"$10, with **$\pi$**, or $9 for **$-1$**", [r"\pi", "-1"], []),
        ("|$a$|\n|-|\n|\\(b\\)|", ["a", "b"], []),
    ],
)
def test_maths_is_typeset(app, text, inline, displayed):
    shown = draw(app, text)
    expect(shown.locator(".maths > .katex annotation")).to_have_text(inline)
    expect(shown.locator(".katex-display annotation")).to_have_text(displayed)
    expect(shown.locator("em, h1, h2, ul")).to_have_count(0)


def test_prices_and_code_stay_as_they_are(app):
    prose = [
        "$5 and $10",
        "From $5-$10, or US$5/US$6",
        "$ 5 and $ 10",
        "5 $ + 10 $",
        "5$/10$",
        "$HOME/$USER",
        "A $ starts it and a $ ends it",
        "$$ is cheap, $$$ is dear",
    ]
    code = r"$a$ \(b\)"
    shown = draw(app, "\n\n".join([*prose, r"\$x\$", f"$5: `{code}`", f"```\n$$\n{code}\n$$\n```"]))
    expect(shown.locator("p")).to_have_text([*prose, "$x$", f"$5: {code}"])
    expect(shown.locator("pre")).to_have_text(f"$$\n{code}\n$$")
    expect(shown.locator(".maths")).to_have_count(0)


def test_a_streamed_reply_ends_as_a_whole_one(app):
    text = "Let \\(a*b*c\\) cost $5:\n\\[\n\\frac{1}{2}\n- x\n\\]\n" + BOTH
    expect(draw(app, text).locator(".katex, .hljs-keyword")).to_have_count(4)
    whole = app.transcript.inner_html()
    assert draw(app, *(text[: end + 1] for end in range(len(text)))).inner_html() == whole


@pytest.mark.parametrize(
    "source",
    [
        r"\(a*b*c",
        "\\[\n\\frac{1}{2}\n- x",
        r"$\frac{1}{$",
        r"$\unknown*a*$",
        r"$\def\a#1{\a{#1#1}}\a x$",
        pytest.param(f"${'{' * 4000}x{'}' * 4000}$", id="deep"),
    ],
)
def test_unfinished_and_bad_maths_is_shown_as_written(app, source):
    shown = draw(app, f"{source}\n\nThen $y$.")
    expect(shown.locator("annotation")).to_have_text(["y"])
    expect(shown.locator(".maths").first).to_have_text(source)


def test_maths_and_code_bring_no_markup_and_keep_to_their_place(app):
    lures = [
        rf"\text{{{MARKUP}}}",
        r"\href{files/lure}{a} \includegraphics{files/lure} \htmlStyle{position:fixed}{b}",
        r"\smash{\raisebox{-9em}{\llap{\rule{900em}{900em}}}}",
    ]
    shown = draw(app, "".join(f"\\({lure}\\)\n\n" for lure in lures) + f"```html\n{MARKUP}\n```")
    expect(shown.locator("annotation")).to_have_text(lures)
    expect(shown.locator(".hljs-name")).to_have_text(["script", "script", "img"])
    expect(shown.locator("pre")).to_have_text(MARKUP)
    expect(shown.locator("a, img, [style*=fixed]")).to_have_count(0)
    app.assert_inert()
    assert not [url for url in app.requested if "lure" in url]
    over_its_left = """root => {
      const { left, top, height } = root.getBoundingClientRect();
      const at = (down) => document.elementFromPoint(left - 4, top + down);
      return Array.from({ length: height }, (_, down) => at(down)).some((e) => root.contains(e));
    }"""
    assert not shown.evaluate(over_its_left)


def test_common_languages_are_coloured(app):
    programs = {
        "js": "const a = 1 < 2;",
        "C++": "return a & b;",
        "bash": "if true; then :; fi",
        "sql": "SELECT 1",
        "python": "pass",
        "klingon": "return 1",
        "constructor": "return 2",
    }
    shown = draw(app, "".join(f"```{name}\n{code}\n```\n" for name, code in programs.items()))
    expect(shown.locator(".hljs-keyword, .tok-keyword")).to_have_text(
        ["const", "return", "if", "then", "fi", "SELECT", "pass"]
    )
    assert shown.locator("pre").all_text_contents() == list(programs.values())
    colour = "part => getComputedStyle(part).color"
    keyword, python, plain = (
        shown.locator(part).first.evaluate(colour)
        for part in (".hljs-keyword", ".tok-keyword", "pre")
    )
    assert keyword == python != plain


def test_a_built_site_has_both_without_a_network(browser, tmp_path):
    write_site(tmp_path, manual=False)
    errors = []
    with browser.new_context(**CONTEXT) as context, Server({"sub/": tmp_path}) as server:
        first = open_tab(context, f"{server.url}sub/", errors)
        first.page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        first.page.close()
        server.site.clear()
        server.routes[""] = lambda request, _: setattr(request, "close_connection", True)
        offline = open_tab(context, f"{server.url}sub/", errors)
        expect_both(draw(offline, BOTH))
        assert offline.page.evaluate("document.fonts.load('1em KaTeX_Size2').then(f => f.length)")
    assert not errors
