// TeX in Markdown: how marked finds it, and how KaTeX typesets it.
import { element } from "./dom.js";
import { lateLibrary } from "./late-library.js";
import purify from "./runtime/dompurify/index.js";
import { Tokenizer } from "./runtime/marked/index.js";

const OPENER = /\\[([]|\$/;
const BRACKETED = /\\\((?:[^\\`]|\\[^)])*\\\)|\\\[(?:[^\\`]|\\[^\]])*\\\]/;
const DOLLARED = /(\$\$?)((?:[^\\$`]|\\[^])+)\1(?=th\b|[^\w\\]|$)/;
const FORMULA = new RegExp(`^(?:${BRACKETED.source}|${DOLLARED.source})`);
const FORMULAS = new RegExp(`${BRACKETED.source}|${DOLLARED.source}`, "g");
const OPENS_A_LINE = /^ {0,3}(\\\[|\$\$)/m;
const UP_TO_AN_UNDERLINE = /^(.+\n(?! *[=-]+ *$))*.*/m;
const UNFINISHED_BLOCK = /^(\\\[|\$\$) *(\n.+)*(?=\n|$)/;
// A macro that calls itself can fill the memory long before KaTeX's own limit stops it.
const DEFINITION = /\\([gex]?def|(future)?let|(new|renew|provide)command)(?![a-z])/i;
const LONGEST = 10_000; // characters that can be typeset without a pause
const MOST_KEPT = 500;

const SETTINGS = { strict: "ignore", maxSize: 20, trust: false };
const sanitizer = purify(window); // Its own, so that the settings are read once.
sanitizer.setConfig({
  USE_PROFILES: { mathMl: true },
  ADD_TAGS: "annotation line path semantics span svg".split(" "),
  ADD_ATTR: "class d preserveAspectRatio stroke-width style viewBox x1 x2 y1 y2".split(" "),
  FORBID_ATTR: ["href", "id"],
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
});
const withKatex = lateLibrary("katex", "katex.min.css");
const kept = new Map(); // A growing reply draws its last block, with all its formulas, for each token.

/** The formula that `text` starts with, if any. `before` is the text that leads up to it. */
function formulaAt(text, before = "") {
  const [formula, dollars, tex] = FORMULA.exec(text) ?? [];
  if (!dollars) return formula;
  const words = /(^|\s)[a-z]{2}/.test(tex) && !/[\\^_=+<>(]/.test(tex);
  const padded = /^\s/.test(tex);
  if (dollars === "$$") return padded && words && !tex.includes("\n") ? undefined : formula;
  // Most single dollars are money, as in "US$5", "$5 and $10", "5 $ + 10 $" and "$ 5 + $ 10".
  const byNumber = /\d $/.test(before) || /^ \d/.test(text.slice(formula.length));
  const money = padded ? words || byNumber : words && /^\d/.test(tex);
  return money || /\w$/.test(before) || padded !== /\s$/.test(tex) ? undefined : formula;
}

/** For marked. Each formula becomes a <code class="maths"> that holds it as written. */
export function mathsSyntax(escaped) {
  const code = (raw) => `<code class="maths">${escaped(raw.trim())}</code>`;
  const inline = {
    name: "maths",
    level: "inline",
    start: (text) => OPENER.exec(text)?.index,
    tokenizer(text, tokens) {
      const raw = formulaAt(text, tokens.at(-1)?.raw.slice(-2)) ?? (/^\\[([]/.test(text) && text);
      return raw && { type: "maths", raw };
    },
    renderer: ({ raw }) => code(raw),
  };
  // Found before its lines can be taken for a list or a heading.
  const block = {
    name: "mathsBlock",
    level: "block",
    start: (text) => /\n {0,3}(\\\[|\$\$)/.exec(text)?.index,
    tokenizer(text) {
      const [margin] = /^ {0,3}(?=\\\[|\$\$)/.exec(text) ?? [];
      if (margin === undefined) return;
      const rest = text.slice(margin.length);
      const formula = formulaAt(rest) ?? UNFINISHED_BLOCK.exec(rest)?.[0];
      return formula && { type: "mathsBlock", raw: margin + formula };
    },
    renderer: ({ raw }) => code(raw),
  };
  return { extensions: [inline, block], tokenizer: { lheading, emStrong } };
}

/** A line of = in a formula does not underline the text above it. False asks marked's own rule. */
function lheading(text) {
  return OPENS_A_LINE.test(UP_TO_AN_UNDERLINE.exec(text)[0]) ? undefined : false;
}

/** Nor does a * in a formula end an emphasis. marked looks for that end in `mask`. */
function emStrong(text, mask, before) {
  if (!/^[*_]/.test(text)) return;
  if (!OPENER.test(text)) return false;
  const letters = mask.slice(-text.length).split("");
  for (const { 0: found, index } of text.matchAll(FORMULAS)) {
    if (formulaAt(text.slice(index))) letters.fill("a", index, index + found.length);
  }
  return Tokenizer.prototype.emStrong.call(this, text, letters.join(""), before);
}

/** It stays as written while it is unfinished, until KaTeX has come, and if KaTeX cannot read it. */
export function drawMaths(formula) {
  const root = element("span", { className: "maths" }, formula);
  if (formulaAt(formula) !== formula) return root;
  const displayMode = /^(\\\[|\$\$)/.test(formula);
  const edge = displayMode || formula.startsWith("\\") ? 2 : 1;
  withKatex((katex) => {
    try {
      if (kept.size > MOST_KEPT) kept.clear();
      if (!kept.has(formula)) kept.set(formula, typeset(katex, formula.slice(edge, -edge), displayMode));
      root.replaceChildren(kept.get(formula).cloneNode(true));
    } catch (error) {
      root.title = error.message;
    }
  });
  return root;
}

function typeset(katex, tex, displayMode) {
  if (tex.length > LONGEST) throw new Error("This formula is too long to typeset.");
  if (DEFINITION.test(tex)) throw new Error("A formula that defines a macro is not typeset.");
  return sanitizer.sanitize(katex.renderToString(tex, { ...SETTINGS, displayMode }));
}
