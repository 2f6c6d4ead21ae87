// Files and folders that are dropped on the page.

/**
 * Calls `take(files)` for a drop that no field or panel takes. `target` is marked meanwhile.
 * With `wanted(file, over)` it takes only drops of such files, and no folder, and is asked before the others.
 * `over` is the element under the pointer.
 */
export function acceptDrops(target, take, wanted) {
  const itemsOf = (event) => [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
  const ours = (event) =>
    event.dataTransfer.types.includes("Files") &&
    event.target.type !== "file" &&
    !event.defaultPrevented &&
    (!wanted || itemsOf(event).every((item) => !item.webkitGetAsEntry()?.isDirectory && wanted(item.getAsFile() ?? item, event.target)));
  const on = (name, listener) => addEventListener(name, listener, { capture: Boolean(wanted) });
  on("dragover", (event) => {
    target.classList.toggle("dropping", ours(event));
    if (ours(event)) event.preventDefault();
  });
  on("dragleave", () => target.classList.remove("dropping"));
  on("drop", async (event) => {
    target.classList.remove("dropping");
    if (!ours(event)) return;
    event.preventDefault(); // or the browser leaves the page, to show the file
    take((await Promise.all(itemsOf(event).map(filesOf))).flat());
  });
}

/** A model's files lie side by side, so folders inside a folder are left alone. */
async function filesOf(item) {
  const entry = item.webkitGetAsEntry();
  if (!entry?.isDirectory) return [item.getAsFile()];
  const reader = entry.createReader();
  const entries = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) break;
    entries.push(...batch.filter(({ isFile }) => isFile));
  }
  return Promise.all(entries.map((each) => new Promise((resolve, reject) => each.file(resolve, reject))));
}
