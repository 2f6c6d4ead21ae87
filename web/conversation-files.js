// Exporting conversations to files, and importing them.
import { KIND, parse, sha256, VERSION } from "./conversation-format.js";
import { addAll } from "./conversation-store.js";
import { branchOf } from "./conversation.js";
import { addAttachment, readAttachment } from "./attachment-store.js";

const THUMBNAIL = /^data:image\/jpeg;base64,[\w+/=]+$/;

/** Those that the browser still has, by digest. */
async function picturesOf(turns) {
  const pictures = {};
  for (const { digest } of turns.flatMap((turn) => turn.pictures)) {
    const { file, thumbnail } = (await readAttachment(digest)) ?? {};
    if (file) pictures[digest] = { file: { name: file.name, type: file.type, base64: await base64Of(file) }, thumbnail };
  }
  return pictures;
}

/** The same for the texts of documents. */
async function documentsOf(turns) {
  const documents = {};
  for (const { digest } of turns.flatMap((turn) => turn.documents ?? [])) documents[digest] ??= await (await readAttachment(digest))?.file.text();
  return documents;
}

const base64Of = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });

/** With every branch, picture and document. */
export async function asJson(conversations) {
  const all = conversations.flatMap(({ turns }) => turns);
  const [pictures, documents] = [await picturesOf(all), await documentsOf(all)];
  const file = { kind: KIND, version: VERSION, conversations, pictures, ...(Object.keys(documents).length > 0 && { documents }) };
  return new Blob([JSON.stringify(file, null, 1), "\n"], { type: "application/json" });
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
  const [pictures, texts] = [await picturesOf(branch), await documentsOf(branch)];
  const blocks = [`# ${escaped(conversation.title)}`, ...(system?.trim() ? ["## System prompt", verbatim(system)] : [])];
  for (const { question, pictures: shown, documents = [], passages = [], model, thinking, answer, ending, plain } of branch) {
    blocks.push("## You", ...shown.map(({ name, digest }) => (pictures[digest] ? `![${escaped(name)}][${digest}]` : escaped(name))));
    for (const { name, digest } of documents) blocks.push(`${escaped(name)}:`, verbatim(texts[digest]?.replaceAll("\f", "\n\n")));
    blocks.push(verbatim(question), `## ${escaped(model)}`);
    for (const { name, place, text } of passages) blocks.push(`Given from ${escaped(`${name}, ${place}`)}:`, verbatim(text));
    if (thinking) blocks.push("Thinking:", verbatim(thinking));
    if (thinking || passages.length > 0) blocks.push("Answer:");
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
  const { conversations, pictures, documents = {} } = await parse(text);
  const empty = conversations.findIndex(({ turns }) => turns.length === 0);
  if (empty >= 0) throw new Error(`Conversation ${empty + 1} has no turns.`);
  for (const [digest, picture] of Object.entries(pictures)) addAttachment(digest, await checkedPicture(digest, picture));
  for (const [digest, text] of Object.entries(documents)) addAttachment(digest, await checkedDocument(digest, text, conversations));
  const added = (await addAll(conversations)).filter((outcome) => outcome.added).length;
  return { added, known: conversations.length - added };
}

async function checkedDocument(digest, text, conversations) {
  const file = new Blob([text]);
  if ((await sha256(await file.arrayBuffer())) === digest) return { file };
  const named = conversations.flatMap(({ turns }) => turns.flatMap((turn) => turn.documents ?? [])).find((each) => each.digest === digest);
  throw new Error(`The document ${named?.name ?? digest} is damaged.`);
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
