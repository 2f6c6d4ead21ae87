// The Chat tab. The page keeps the conversations, and Python writes the replies.
import { branchOf } from "../conversation.js";
import { discloses, render, say, showProgress } from "../dom.js";
import { exposeChat } from "../scripting.js";
import { mountComposer } from "./chat-composer.js";
import * as largerContext from "./chat-context.js";
import { mountLog } from "./chat-log.js";
import { createMemory } from "./chat-memory.js";
import { createReplies } from "./chat-reply.js";
import { mountSettings } from "./chat-settings.js";
import * as starters from "./starters.js";

export const title = "Chat";

const MARKUP = `
  <button data-part="browse" type="button" class="quiet browse" aria-controls="chat-history" aria-expanded="false">History</button>
  <div data-part="history" id="chat-history" class="history" role="group" aria-label="History" hidden></div>
  <div data-part="scroller" class="scroller" tabindex="0" role="log" aria-label="Conversation">
    <div data-part="log"></div>
    <p data-part="empty" class="empty" hidden></p>
    <div data-part="starters" class="starters" hidden></div>
  </div>
  <div data-part="loading" class="loading" hidden>
    <small data-part="step"></small>
    <progress data-part="bar" aria-label="Progress of the message"></progress>
  </div>
  <p data-part="warning" class="notice warning" hidden></p>
  <p data-part="error" class="notice error" role="alert" hidden></p>
  <p data-part="larger" class="offer" hidden></p>
  <div data-part="settings" id="chat-settings" class="stacked settings" role="group" aria-label="Settings" hidden></div>
  <form data-part="form" class="composer"></form>`;

export function mount(root, python, connect) {
  const ui = render(root, MARKUP);
  let state = null; // Python's, while that runs
  let history = null;

  const memory = createMemory({ changed: draw, settle: leave });
  const log = mountLog(ui.log, { resend, turnTo, edited: dismiss, readTokens: (packed) => python.call("tokens", packed) });
  const replies = createReplies(python, memory, { changed: draw, grew: log.grow });
  const composer = mountComposer(ui.form, root, python, memory, { send: (asked, began) => send(asked, { began }), edited: dismiss });
  const settings = mountSettings(ui.settings, composer.changed, python, configure);
  largerContext.mount(ui.larger, python, connect("picker"));
  starters.mount(ui.starters, connect("picker"));
  exposeChat({ send: replies.send, begin: memory.begin }, connect);
  settings.show(memory.conversation.settings);

  function draw() {
    const { conversation } = memory;
    const { model, plain, progress, error, warnings = [] } = state ?? {};
    const { before, turn } = replies.current ?? {};
    const branch = turn ? [...before, turn] : branchOf(conversation);
    const [busy, empty] = [Boolean(replies.current), branch.length === 0];
    const greeting = plain ? `${model} has no chat template, so it continues the text that you give it.` : `Say something to ${model}.`;
    log.draw({ conversation, branch, writing: turn?.id, busy, ready: Boolean(state) });
    composer.draw({ ready: Boolean(state), busy, plain, empty });
    settings.show(conversation.settings);
    say(ui.empty, model && empty ? greeting : null);
    say(ui.warning, [memory.warning, ...warnings].filter(Boolean).join(" "));
    say(ui.error, error);
    ui.loading.hidden = !progress;
    showProgress(ui.step, ui.bar, progress);
    ui.starters.hidden = !state || Boolean(model) || !empty;
  }

  /** An error is about the last attempt, so it goes when the user changes anything that went into that. */
  function dismiss() {
    if (state?.error || state?.wantedContext || state?.warnings.length) python.call("dismiss");
  }

  async function leave() {
    await replies.stop();
    dismiss();
  }

  async function send(asked, how) {
    browse(false);
    composer.message.focus();
    log.toEnd();
    await Promise.allSettled([replies.send({ ...asked, ...(state?.plain && { plain: true }) }, how)]); // Python shows why it failed.
  }

  async function resend(beside, asked, start) {
    let began = false;
    await send(asked, { beside, start, began: () => (began = true) });
    return began;
  }

  function turnTo(id) {
    memory.change({ leaf: branchOf({ ...memory.conversation, leaf: id }).at(-1).id }, { quiet: true });
    dismiss();
    draw();
  }

  function configure(name, value) {
    dismiss();
    return memory.inTurn(() => void memory.change({ settings: { [name]: value } }));
  }

  async function browse(open) {
    ui.browse.ariaExpanded = String(open);
    ui.history.hidden = !open;
    ui.scroller.hidden = open;
    if (!open) return;
    history ??= import("./chat-history.js").then(({ mountHistory }) => mountHistory(ui.history, memory, showOpened));
    (await history).show();
  }

  function showOpened(turn) {
    browse(false);
    composer.message.focus();
    if (turn) log.reveal(turn);
  }

  python.on("state", (next) => {
    state = next;
    draw();
  });
  python.on("end", () => {
    state = null;
    draw();
  });
  ui.browse.onclick = () => browse(ui.history.hidden);
  discloses(composer.toggle, ui.settings);
  composer.reset.onclick = () => {
    memory.begin();
    showOpened();
  };
  composer.stop.onclick = () => {
    replies.stop();
    composer.message.focus(); // the button is about to go
  };
  addEventListener("keydown", ({ key, isComposing }) => key === "Escape" && !isComposing && !document.querySelector("dialog[open]") && replies.stop(), true);
  return { focus: () => ((!ui.starters.hidden && ui.starters.querySelector(":enabled")) || composer.message).focus() };
}
