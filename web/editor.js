// The REPL's input: CodeMirror, with the keys of a prompt.
import { createHistory } from "./history.js";
import {
  acceptCompletion,
  autocompletion,
  completionStatus,
  startCompletion,
} from "./runtime/codemirror-autocomplete/index.js";
import * as commands from "./runtime/codemirror-commands/index.js";
import { pythonLanguage } from "./runtime/codemirror-lang-python/index.js";
import { bracketMatching, indentUnit, syntaxHighlighting } from "./runtime/codemirror-language/index.js";
import { EditorView, keymap, placeholder, tooltips } from "./runtime/codemirror-view/index.js";
import { classHighlighter } from "./runtime/lezer-highlight/index.js";
import { createTypeahead } from "./typeahead.js";

const INDENT = "    ";
const CONTINUATION = /^ {4,}(else|elif .*|except.*|finally)$/;

function opensBlock(line) {
  const last = pythonLanguage.parser.parse(line).resolveInner(line.length, -1);
  return (last.name === "Comment" ? line.slice(0, last.from) : line).trimEnd().endsWith(":");
}

/**
 * `await complete(line)` gives { names, typed }. The other functions are `createTypeahead`'s.
 */
export function createEditor(parent, { complete, needsMore, run, waiting }) {
  const history = createHistory();

  const text = () => view.state.doc.toString();
  const caret = () => view.state.selection.main;
  const before = () => view.state.sliceDoc(0, caret().from);
  const after = () => view.state.sliceDoc(caret().to);
  const lineSoFar = () => before().split("\n").at(-1);

  function replace(from, to, insert) {
    view.dispatch({ changes: { from, to, insert }, selection: { anchor: from + insert.length }, scrollIntoView: true });
    return true;
  }
  const set = (source) => replace(0, view.state.doc.length, source);

  const breakAfter = (line) => `\n${line.match(/^\s*/)[0]}${opensBlock(line) ? INDENT : ""}`;
  const newLine = () => replace(caret().from, caret().to, breakAfter(lineSoFar()));
  const submit = () => text() && typeahead.enter("\n", { final: true });

  function enter() {
    const last = text().split("\n").at(-1);
    if (text().includes("\n") && after().trim()) newLine();
    else if (text()) typeahead.enter(last.trim() ? breakAfter(last) : "\n", { final: false });
  }

  function recall(direction) {
    const atEdge = !(direction < 0 ? before() : after()).includes("\n");
    const entry = atEdge && caret().empty ? history.step(direction, text()) : null;
    return entry !== null && set(entry);
  }

  /** In an empty box, or after most spaces, Tab moves on to the next control as it does elsewhere. */
  function tab() {
    if (completionStatus(view.state)) return acceptCompletion(view) || true;
    if (!caret().empty || (text().includes("\n") && !lineSoFar().trim())) return commands.indentMore(view);
    return /([\w.]|\bimport )$/.test(lineSoFar()) && startCompletion(view);
  }

  async function names(context) {
    const { names, typed } = (await complete(lineSoFar())) ?? { names: [] };
    if (context.aborted || names.length === 0) return null;
    const from = context.pos - typed.length;
    if (names.length > 1) return { from, options: names.map((label) => ({ label })), validFor: /^\w*$/ };
    if (view.state.doc === context.state.doc) replace(from, context.pos, names[0]);
    return null;
  }

  /** Typing the colon of `else:` and its like takes the line out of the block above. */
  function colon() {
    const above = before().split("\n").at(-2) ?? "";
    const depth = (line) => line.search(/\S|$/);
    if (CONTINUATION.test(lineSoFar()) && depth(lineSoFar()) === depth(above)) commands.indentLess(view);
    return false;
  }

  const handled = (action) => () => (action(), true);
  const view = new EditorView({
    parent,
    extensions: [
      keymap.of([
        { key: "Enter", run: handled(enter), shift: newLine },
        { key: "Mod-Enter", run: handled(submit) },
        { key: "Ctrl-Enter", run: handled(submit) },
        { key: "ArrowUp", run: () => recall(-1) },
        { key: "ArrowDown", run: () => recall(1) },
        { key: "Tab", run: tab },
        { key: ":", run: colon },
        ...commands.defaultKeymap,
        ...commands.historyKeymap,
      ]),
      commands.history(),
      autocompletion({ override: [names], activateOnTyping: false, icons: false, interactionDelay: 0 }),
      tooltips({ parent: document.body }),
      pythonLanguage,
      indentUnit.of(INDENT),
      bracketMatching(),
      syntaxHighlighting(classHighlighter),
      placeholder("Write Python"),
      EditorView.lineWrapping,
      EditorView.updateListener.of(({ docChanged, changes }) => docChanged && typeahead.follow(changes)),
      EditorView.contentAttributes.of({ "aria-label": "Python code" }),
    ],
  });
  const typeahead = createTypeahead(view, {
    needsMore,
    waiting,
    run(source) {
      if (!source) return;
      history.add(source);
      return run(source);
    },
  });

  return {
    submit,
    withdraw: typeahead.withdraw,
    /** Empties the box, unless the focus is elsewhere or there is an input to stop. */
    abandon() {
      if (!view.hasFocus || typeahead.busy()) return;
      view.dispatch({ changes: { from: 0, to: text().length }, annotations: commands.isolateHistory.of("full") });
      history.rewind();
    },
    focus: () => view.focus(),
    hasSelection: () => !caret().empty,
    /** Puts `source` in the box. What was there is one step back in the history. */
    offer(source) {
      if (text().trim()) history.add(text());
      set(source);
    },
  };
}
