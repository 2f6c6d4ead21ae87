// Conversations as JSON: an export, or the one that earlier versions kept. docs/stored-formats.md describes both.
import { titleFor, withTurns } from "./conversation.js";

export const [KIND, VERSION] = ["tablm.conversations", 3];

const isText = (value) => typeof value === "string";
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const listOf = (isItem) => (value) => Array.isArray(value) && value.every(isItem);

// For each field: its test, and what that asks for. Any further field is kept as it is.
const TEXT = [isText, "text"];
const TEXT_OR_NULL = [(value) => value === null || isText(value), "text or null"];
const TIME = [(value) => Number.isFinite(value) && Math.abs(value) < 8e15, "a time in milliseconds"];
const OBJECTS = [listOf(isObject), "a list of objects"];
const SETTINGS = [
  (value) => isObject(value) && Object.values(value).every(isText) && ["", "on", "off"].includes(value.thinking ?? ""),
  'an object of texts, whose "thinking" is "on", "off" or ""',
];
const CONVERSATION = { id: TEXT, title: TEXT, updated: TIME, settings: SETTINGS, leaf: TEXT_OR_NULL, turns: OBJECTS };
const TURN = {
  ...{ id: TEXT, parent: TEXT_OR_NULL, created: TIME, question: TEXT, model: TEXT, answer: TEXT, thinking: TEXT },
  ending: TEXT_OR_NULL,
  figures: [listOf(isText), "a list of texts"],
  pictures: [listOf((each) => isText(each?.name) && isText(each.digest) && /^[0-9a-f]{64}$/.test(each.digest)), "a list of names and digests"],
};

function check(object, fields, where) {
  for (const [name, [isRight, wanted]] of Object.entries(fields)) {
    if (!isRight(object[name])) throw new Error(`In ${where}, "${name}" ${name in object ? `is not ${wanted}` : "is missing"}.`);
  }
}

export async function sha256(bytes) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return [...digest].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** The `conversations` and `pictures` of a text in any version. The message of an error names what is wrong. */
export async function parse(text) {
  let file;
  try {
    file = JSON.parse(text);
  } catch (cause) {
    throw new Error(`It is not JSON, or is cut off (${cause.message}).`, { cause });
  }
  if ([1, 2].includes(file?.version) && "turns" in file) return { conversations: [checked(await upgraded(file), 0)], pictures: {} };
  if (file?.kind !== KIND && !(file?.version && file.turns)) throw new Error("It is not an export of tablm's conversations.");
  if (file.version !== VERSION) throw new Error(`It has version ${JSON.stringify(file.version)} of its format, and this tablm reads 1 to ${VERSION}.`);
  check(file, { conversations: OBJECTS, pictures: [isObject, "an object"] }, "the file");
  return { conversations: file.conversations.map(checked), pictures: file.pictures };
}

/** Versions 1 and 2 hold one conversation with one branch. Its id is the same in every tab that has it. */
async function upgraded(file) {
  check(file, { turns: OBJECTS }, "the file");
  const id = await sha256(new TextEncoder().encode(JSON.stringify([file.turns, file.settings])));
  const turns = file.turns.map((turn, at) => ({ pictures: [], ...turn, id: `${at}`, parent: at ? `${at - 1}` : null, created: at }));
  return { id, title: "", updated: Date.now(), settings: file.settings, leaf: null, turns };
}

function checked(conversation, index) {
  const where = `conversation ${index + 1}`;
  check(conversation, CONVERSATION, where);
  conversation.turns.forEach((turn, at) => check(turn, TURN, `turn ${at + 1} of ${where}`));
  const times = new Map(conversation.turns.map(({ id, created }) => [id, created]));
  if (times.size < conversation.turns.length) throw new Error(`In ${where}, two turns have the same "id".`);
  const stray = conversation.turns.findIndex(({ parent, created }) => parent !== null && !(times.get(parent) < created));
  if (stray >= 0) throw new Error(`In turn ${stray + 1} of ${where}, "parent" is not the id of an earlier turn.`);
  const turns = withTurns([], conversation.turns);
  return { ...conversation, title: conversation.title.trim() || (turns[0] ? titleFor(turns[0]) : "Untitled"), turns };
}
