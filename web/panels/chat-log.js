// The turns of the branch that is open.
import { follow, render } from "../dom.js";
import { counted } from "../figures.js";
import { createTurn } from "./chat-turn.js";

const AT_FIRST = 30; // turns of a long conversation, whose Markdown would take seconds to draw

const MARKUP = `
  <button data-part="earlier" type="button" class="quiet small earlier" hidden></button>
  <div data-part="turns" class="turns"></div>`;

/** `actions` are those of `createTurn`, but that `turnTo` is given only an id. */
export function mountLog(root, actions) {
  const ui = render(root, MARKUP);
  const toEnd = follow(root);
  const views = new Map(); // by id, also of other branches, so that an edit outlasts a refusal
  const asTokens = new Set(); // the parents of the turns that are shown token by token
  let shown = null;
  let first = 0;
  let latest = null; // of the reply being written, until a frame draws it
  let restUntil = 0;

  function turnTo(id, arrow) {
    actions.turnTo(id);
    views.get(id)?.focusArrow(arrow);
  }

  /** `writing` is the id of a turn that is not finished. */
  function draw(next) {
    const { conversation, branch, writing, busy, ready } = next;
    const isOther = conversation !== shown?.conversation;
    if (isOther) [views, asTokens].forEach((each) => each.clear());
    if (isOther || first >= branch.length) first = Math.max(0, branch.length - AT_FIRST);
    [shown, latest] = [next, null];
    const children = Map.groupBy(conversation.turns, ({ parent }) => parent);
    const roots = branch.slice(first).map((turn) => {
      if (!views.has(turn.id)) views.set(turn.id, createTurn({ ...actions, turnTo }, asTokens));
      const view = views.get(turn.id);
      view.draw(turn, turn.id === writing);
      view.allow({ busy, ready, last: turn === branch.at(-1), siblings: children.get(turn.parent)?.map(({ id }) => id) ?? [] });
      return view.root;
    });
    const wanted = new Set(roots);
    for (const child of [...ui.turns.children]) if (!wanted.has(child)) child.remove();
    let following = ui.turns.firstChild;
    for (const each of roots) {
      if (each === following) following = each.nextSibling;
      else ui.turns.insertBefore(each, following);
    }
    ui.earlier.hidden = first === 0;
    ui.earlier.textContent = `Show ${counted(first, "earlier turn")}`;
    ui.turns.ariaBusy = String(busy);
    if (isOther) toEnd();
  }

  function grow(turn) {
    if (!latest) setTimeout(() => requestAnimationFrame(drawLatest), restUntil - performance.now());
    latest = turn;
  }
  function drawLatest() {
    const start = performance.now();
    if (latest) views.get(latest.id)?.draw(latest, true);
    latest = null;
    restUntil = performance.now() + 3 * (performance.now() - start); // However long the reply, keys get through.
  }

  /** Draws the turns from the place `from` on, and scrolls to the turn `id`. */
  function reveal(id, from = shown.branch.findIndex((turn) => turn.id === id)) {
    first = Math.max(0, Math.min(first, from));
    draw(shown);
    requestAnimationFrame(() => requestAnimationFrame(() => views.get(id)?.root.scrollIntoView({ block: "nearest" }))); // after `follow`
  }
  ui.earlier.onclick = () => reveal(shown.branch[first - 1].id, 0);

  return { draw, grow, reveal, toEnd };
}
