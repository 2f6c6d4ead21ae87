// A conversation is a tree of turns. Each names its `parent`, and is `created` later than that.

const TITLE_LENGTH = 80;

const newId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(36)).join("");

export const newConversation = (settings) => ({ id: newId(), title: "", updated: 0, settings, leaf: null, turns: [] });

/** A turn with no reply yet, to follow the turn `parent`, or none. */
export function newTurn({ turns }, parent, asked) {
  const created = Math.max(Date.now(), (turns.at(-1)?.created ?? 0) + 1); // even if the clock was put back
  return { id: newId(), parent, created, model: "", answer: "", thinking: "", ending: null, figures: [], ...asked };
}

/** With `added` in the place of any of the same ids, oldest first. */
export function withTurns(turns, added) {
  const byId = new Map([...turns, ...added].map((turn) => [turn.id, turn]));
  return [...byId.values()].sort((one, other) => one.created - other.created);
}

/** The turns that lead to the turn `leaf`, and from there on to the newest that follows it. */
export function branchOf({ turns, leaf }) {
  const byId = new Map(turns.map((turn) => [turn.id, turn]));
  const below = new Set([byId.has(leaf) ? leaf : null]);
  for (const { id, parent } of turns) if (below.has(parent)) below.add(id);
  const branch = [];
  for (let turn = byId.get([...below].at(-1)); turn; turn = byId.get(turn.parent)) branch.push(turn);
  return branch.reverse();
}

export function titleFor({ question, pictures }) {
  const letters = [...(question.trim().replace(/\s+/g, " ") || pictures[0]?.name || "Untitled")];
  return letters.slice(0, TITLE_LENGTH).join("") + (letters.length > TITLE_LENGTH ? "…" : "");
}

export const digestsOf = (turns) => [...new Set(turns.flatMap(({ pictures }) => pictures.map(({ digest }) => digest)))];
