// Has Python write a reply, and stores it as it grows.
import { branchOf, newTurn, titleFor } from "../conversation.js";
import { LABELS } from "./chat-settings.js";

const KEEP_MS = 1000;
const BUSY = "The last request is still running. Wait for it, or stop it.";

/** `changed()` is called when a reply begins or ends, and `grew(turn)` in between. */
export function createReplies(python, memory, { changed, grew }) {
  let current = null; // the turns `before` it, its `turn` once Python has accepted that, and when it is `done`
  let hear = null;
  python.on("turn", (fields) => hear?.(fields));

  async function write(reply, asked, { options = {}, began }) {
    const { conversation } = memory;
    const blank = newTurn(conversation, reply.before.at(-1)?.id ?? null, asked);
    let [keptAt, saving, isWhole] = [null, null, false];

    function keep(quiet) {
      const { turn } = reply;
      const title = conversation.title ? {} : { title: titleFor(turn) };
      const first = keptAt === null;
      keptAt = performance.now();
      saving = memory.change({ ...title, turns: [turn], leaf: turn.id, updated: Date.now() }, { quiet });
      if (first) saving = saving.then(began);
    }
    hear = ({ finished, ...fields }) => {
      const isNew = !reply.turn;
      const turn = (reply.turn = { ...blank, ...fields });
      const isDue = (turn.answer || turn.thinking) && (keptAt === null || performance.now() - keptAt > KEEP_MS);
      isWhole = finished;
      if (finished || isDue) keep(!finished);
      if (isNew) changed();
      else grew(turn);
    };
    const before = reply.before.map(({ question, pictures, answer }) => ({ question, pictures, answer }));
    try {
      return await python.request("send", asked, before, conversation.settings, LABELS, options);
    } finally {
      hear = null;
      if (keptAt !== null && !isWhole) keep(false); // Python has stopped.
      await saving;
    }
  }

  return {
    get current() {
      return current;
    },
    /**
     * Asks a `question` with `pictures`, and gives the completion. With `beside`, a turn's id, it starts a branch there.
     * `began()` is called once there is a reply to keep. `options` are a script's, and override the Settings.
     */
    async send(asked, { beside, ...rest } = {}) {
      const { done } = await memory.inTurn(() => {
        if (current) throw Object.assign(new Error(BUSY), { name: "UsageError" });
        const branch = branchOf(memory.conversation);
        current = { before: beside ? branch.slice(0, branch.findIndex(({ id }) => id === beside)) : branch };
        current.done = write(current, asked, rest).finally(() => {
          current = null;
          changed();
        });
        changed();
        return current;
      });
      return done;
    },
    async stop() {
      if (!current) return;
      python.call("stop");
      await Promise.allSettled([current.done]);
    },
  };
}
