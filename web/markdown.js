// Markdown from a model. HTML in it is shown as text, and an image as a link that nobody fetches.
import { copyButton, drawList, element } from "./dom.js";
import { drawProgram } from "./highlight.js";
import { drawMaths, mathsSyntax } from "./maths.js";
import purify from "./runtime/dompurify/index.js";
import { Marked } from "./runtime/marked/index.js";

// A second line of defence, should the parser ever let something through.
const ALLOWED = {
  ALLOWED_TAGS: "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["align", "class", "href", "start"],
  ALLOW_ARIA_ATTR: false,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};
const WEB_ADDRESS = /^(https?:\/\/|mailto:)/i;

const escaped = (text) => element("p", {}, text).innerHTML.replaceAll('"', "&quot;");
const markdown = new Marked(mathsSyntax(escaped), {
  breaks: true,
  tokenizer: { html() {}, tag() {} }, // Neither is ever found, so their text stays text.
  renderer: {
    image: ({ href, text }) => `<a href="${escaped(href)}">${escaped(`Image: ${text || href}`)}</a>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

/** Only the blocks that have changed are drawn again, so a selection outlasts a growing reply. */
export function drawMarkdown(root, text) {
  drawList(root, blocksOf(text), drawBlock);
}

function blocksOf(text) {
  try {
    return markdown.lexer(text).map((token) => markdown.parser([token])).filter(Boolean);
  } catch (error) {
    if (!/stack|recursion/i.test(error.message)) throw error;
    return [`<pre><code>${escaped(text)}</code></pre>`]; // It nests deeper than the parser can go.
  }
}

function drawBlock(html) {
  const block = element("div", {}, purify.sanitize(html, ALLOWED));
  for (const link of block.querySelectorAll("a")) {
    const href = link.getAttribute("href") ?? "";
    if (WEB_ADDRESS.test(href)) Object.assign(link, { target: "_blank", rel: "noreferrer", title: href });
    else link.replaceWith(...link.childNodes);
  }
  for (const code of block.querySelectorAll("pre > code")) code.parentElement.replaceWith(drawCode(code));
  for (const code of block.querySelectorAll("code.maths")) code.replaceWith(drawMaths(code.textContent));
  for (const table of block.querySelectorAll("table")) table.tabIndex = 0; // It may scroll.
  return block;
}

function drawCode({ className, textContent }) {
  const language = className.replace(/^language-/, "");
  const source = textContent.replace(/\n$/, "");
  const caption = element("figcaption", {}, element("span", {}, language), copyButton("Copy code", () => source));
  return element("figure", { className: "code" }, caption, drawProgram(source, language));
}
