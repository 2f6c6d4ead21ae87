// The pictures and documents of a message: attaching them, and showing them.
import { addAttachment, readAttachment } from "../attachment-store.js";
import { attachedTo } from "../conversation.js";
import { picks } from "../dom.js";
import { acceptDrops } from "../dropping.js";
import { drawPictures } from "./chat-pictures.js";

const LONG_PASTE = 8000; // characters, from which a pasted text becomes a document

// Some systems give HEIC no type. While a file is dragged, its name is hidden.
const isPicture = (file) => file.type.startsWith("image/") || /\.hei[cf]$/i.test(file.name);
// An adapter may be a zip, and Ollama's models have no ending.
const isModel = ({ name = "", size }) => /\.(gguf|safetensors|zip)$/i.test(name) || (!name.includes(".") && size > 1e7);
// A picked file is only a way to the disk, where it may change or go.
const copyOf = async (file) => new File([await file.arrayBuffer()], file.name, { type: file.type });

/** Draws the `pictures` and `documents` of `current()` in two lists. With `keep(rest)`, each can be removed. */
export function drawAttached([pictureList, documentList], current, keep) {
  const remover = (kind) => keep && ((place) => keep(attachedTo({ ...current(), [kind]: current()[kind].toSpliced(place, 1) })));
  const { pictures, documents } = current();
  drawPictures(pictureList, pictures, remover("pictures"));
  documentList.hidden = !documents?.length;
  if (documentList.hidden) documentList.replaceChildren();
  else import("./chat-documents.js").then(({ drawDocuments }) => drawDocuments(documentList, current().documents ?? [], remover("documents")));
}

/**
 * What waits for the next message. `changed()` is called when that does, and `removed()` when the user takes something out.
 * `open(files)` has Python read them.
 */
export function mountAttachments(root, ui, python, { open, changed, removed }, attached) {
  let opening = Promise.resolve(); // one after another, so that they keep their order

  function draw() {
    drawAttached([ui.attached, ui.documents], () => attached, (rest) => {
      set(rest);
      removed();
      ui.message.focus();
    });
  }

  function set(next) {
    attached = attachedTo(next);
    draw();
    changed();
  }

  function attach(files) {
    ui.message.focus();
    opening = opening.then(async () => {
      ui.attach.ariaBusy = "true";
      const [pictures, documents] = [[], []];
      for (const { place, thumbnail, text, ...entry } of (await open(files)) ?? []) {
        addAttachment(entry.digest, thumbnail ? { file: await copyOf(files[place]), thumbnail } : { file: new Blob([text]) });
        (thumbnail ? pictures : documents).push(entry);
      }
      set(attachedTo(attached, { pictures, documents }));
      ui.attach.ariaBusy = "false";
    });
  }

  picks(ui.attach, ui.files, attach);
  ui.message.onpaste = (event) => {
    const { files, types } = event.clipboardData;
    const text = event.clipboardData.getData("text/plain");
    // Word and Excel put a picture of the copied text beside the text.
    const hasFiles = files.length > 0 && !(types.includes("text/plain") && types.includes("text/html"));
    if (!hasFiles && (text.length < LONG_PASTE || ui.message.dataset.plain === "true")) return;
    event.preventDefault();
    attach(hasFiles ? [...files] : [new File([text], "Pasted text", { type: "text/plain" })]);
  };
  function attachDropped(files) {
    if (!root.checkVisibility()) location.hash = root.id;
    attach(files);
  }
  acceptDrops(root, attachDropped, (file, over) => isPicture(file) || (root.contains(over) && !isModel(file)));
  python.on("wanted", async (digests) => {
    for (const digest of digests) python.call("supply", digest, (await readAttachment(digest))?.file ?? null);
  });

  draw();
  return { get: () => attached, set, opened: () => opening };
}
