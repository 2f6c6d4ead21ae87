// Code in colour: Python as it is in the editor, and other languages by highlight.js.
import { element } from "./dom.js";
import { lateLibrary } from "./late-library.js";
import purify from "./runtime/dompurify/index.js";
import { classHighlighter, highlightCode } from "./runtime/lezer-highlight/index.js";
import { parser } from "./runtime/lezer-python/index.js";

const LONGEST = 50_000; // characters that can be parsed without a pause
const ALLOWED = { ALLOWED_TAGS: ["span"], ALLOWED_ATTR: ["class"], RETURN_DOM_FRAGMENT: true };
const withHighlighter = lateLibrary("highlightjs-cdn-assets");

/** A <pre>. It is plain until the library has come, and if that does not know the language. */
export function drawProgram(source, language) {
  const python = /^py(thon3?)?$/i.test(language);
  const root = element("pre", { tabIndex: 0 }, ...(python ? highlighted(source) : [source]));
  if (python || !language || source.length > LONGEST) return root;
  withHighlighter((library) => {
    if (!library.getLanguage(language)) return;
    root.replaceChildren(purify.sanitize(library.highlight(source, { language }).value, ALLOWED));
  });
  return root;
}

/** Nodes and strings that together have the text of the Python `source`. */
export function highlighted(source) {
  if (source.length > LONGEST) return [source];
  const parts = [];
  const add = (text, className) => parts.push(className ? element("span", { className }, text) : text);
  highlightCode(source, parser.parse(source), classHighlighter, add, () => add("\n"));
  return parts;
}
