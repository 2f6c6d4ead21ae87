// What has been typed at the Python prompt. docs/stored-formats.md describes how it is stored.
import { keep, latest } from "./memory.js";

const VERSION = 1;
const MOST_ENTRIES = 200;
const LONGEST_STORED = 10_000;
const HUB_TOKEN = /hf_\w{20}/;

export function createHistory() {
  let entries = [...stored(), ""]; // The last is the one being written.
  let shown = entries.length - 1;
  return {
    add(source) {
      const endingInIt = (inputs) => [...inputs.filter((old) => old !== source), source].slice(-MOST_ENTRIES);
      entries = endingInIt(entries.slice(0, -1));
      // Read afresh, as another tab may have added to it.
      const inputs = endingInIt(stored()).filter((each) => each.length <= LONGEST_STORED && !HUB_TOKEN.test(each));
      keep("history", JSON.stringify({ version: VERSION, inputs }));
      shown = entries.push("") - 1;
    },
    rewind() {
      shown = entries.length - 1;
    },
    /** The entry before or after the one shown, if there is one. `current` is what it replaces. */
    step(direction, current) {
      if (entries[shown + direction] === undefined) return null;
      if (shown === entries.length - 1) entries[shown] = current;
      return entries[(shown += direction)];
    },
  };
}

function stored() {
  try {
    const { version, inputs } = JSON.parse(latest("history"));
    return version === VERSION ? inputs.filter((each) => typeof each === "string") : [];
  } catch {
    return []; // There is none yet.
  }
}
