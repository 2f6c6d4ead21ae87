// Exporting conversations to files, and importing them.
import { KIND, parse, sha256, VERSION } from "./conversation-format.js";
import { addAll } from "./conversation-store.js";
import { branchOf, digestsOf } from "./conversation.js";
import { addPicture, readPicture } from "./picture-store.js";

const THUMBNAIL = /^data:image\/jpeg;base64,[\w+/=]+$/;

/** Those that the browser still has, by digest. */
async function picturesOf(turns) {
  const pictures = {};
  for (const digest of digestsOf(turns)) {
    const { file, thumbnail } = (await readPicture(digest)) ?? {};
    if (file) pictures[digest] = { file: { name: file.name, type: file.type, base64: await base64Of(file) }, thumbnail };
  }
  return pictures;
}

const base64Of = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });

/** With every branch and picture. */
export async function asJson(conversations) {
  const pictures = await picturesOf(conversations.flatMap(({ turns }) => turns));
  return new Blob([JSON.stringify({ kind: KIND, version: VERSION, conversations, pictures }, null, 1), "\n"], { type: "application/json" });
}

const escaped = (line) => line.replace(/\s+/g, " ").replace(/[\\`*_[\]<>&#|~$]/g, "\\$&");

/** Text that is not Markdown stays as it was typed: in a fence, unless it is a line of plain words. */
function verbatim(text) {
  if (!text || (/^\p{L}/u.test(text) && escaped(text) === text)) return text;
  const fence = "`".repeat((text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3));
  return `${fence}text\n${text}\n${fence}`;
}

/** A reply that ends inside a block of code would take in all that follows it. */
function closed(answer) {
  let open = null;
  for (const [fence] of answer.matchAll(/^(`{3,}|~{3,})/gm)) open = open ? (fence.startsWith(open) ? null : open) : fence;
  return open ? `${answer}\n${open}` : answer;
}

/** The branch that was last shown, to be read. */
export async function asMarkdown(conversation) {
  const [branch, system] = [branchOf(conversation), conversation.settings.system];
  const pictures = await picturesOf(branch);
  const blocks = [`# ${escaped(conversation.title)}`, ...(system?.trim() ? ["## System prompt", verbatim(system)] : [])];
  for (const { question, pictures: shown, model, thinking, answer, ending, plain } of branch) {
    blocks.push("## You", ...shown.map(({ name, digest }) => (pictures[digest] ? `![${escaped(name)}][${digest}]` : escaped(name))));
    blocks.push(verbatim(question), `## ${escaped(model)}`);
    if (thinking) blocks.push("Thinking:", verbatim(thinking), "Answer:");
    blocks.push(plain ? verbatim(answer) : closed(answer), ending && `*${escaped(ending)}*`);
  }
  for (const [digest, { file }] of Object.entries(pictures)) {
    blocks.push(`[${digest}]: data:${/^image\/\w+$/.test(file.type) ? file.type : "image/png"};base64,${file.base64}`);
  }
  return new Blob([blocks.filter(Boolean).join("\n\n"), "\n"], { type: "text/markdown" });
}

/** Stores all of a file's conversations or none. Gives how many were `added`, and how many were `known`. */
export async function importFile(file) {
  if (/\.(md|markdown)$/i.test(file.name)) throw new Error("Markdown is only for reading. Import the JSON export.");
  const bytes = await file.arrayBuffer();
  let text;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error("It is not UTF-8 text. If an editor has saved it, save it again as UTF-8.");
  }
  const { conversations, pictures } = await parse(text);
  const empty = conversations.findIndex(({ turns }) => turns.length === 0);
  if (empty >= 0) throw new Error(`Conversation ${empty + 1} has no turns.`);
  for (const [digest, picture] of Object.entries(pictures)) addPicture(digest, await checkedPicture(digest, picture));
  const added = (await addAll(conversations)).filter((outcome) => outcome.added).length;
  return { added, known: conversations.length - added };
}

async function checkedPicture(digest, picture) {
  try {
    const { file, thumbnail } = picture;
    const bytes = Uint8Array.from(atob(file.base64), (letter) => letter.charCodeAt(0));
    if ((await sha256(bytes)) === digest && THUMBNAIL.test(thumbnail)) return { file: new File([bytes], file.name, { type: file.type }), thumbnail };
  } catch {
    // It has no file, or that is not base64.
  }
  throw new Error(`The picture ${picture?.file?.name ?? digest} is damaged.`);
}
