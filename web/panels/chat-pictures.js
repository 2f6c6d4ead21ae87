// The pictures of a message: attaching them, and showing them. Each is a `digest` and a `name`.
import { button, drawList, element } from "../dom.js";
import { acceptDrops } from "../dropping.js";
import { addPicture, readPicture } from "../picture-store.js";

// Some systems give HEIC no type. While a file is dragged, its name is hidden.
const isPicture = (file) => file.type.startsWith("image/") || /\.hei[cf]$/i.test(file.name);
// A picked file is only a way to the disk, where it may change or go.
const copyOf = async (file) => new File([await file.arrayBuffer()], file.name, { type: file.type });

/** With `remove(place)`, each has a button for that. */
export function drawPictures(list, pictures, remove) {
  list.hidden = pictures.length === 0;
  drawList(list, pictures, ({ digest, name }) => {
    const item = element("li", { title: name });
    readPicture(digest).then((record) =>
      item.prepend(record ? element("img", { src: record.thumbnail, alt: name }) : element("small", {}, `${name} is no longer stored`)),
    );
    if (remove) {
      const cross = button("×", "small", () => remove([...list.children].indexOf(item)));
      item.append(Object.assign(cross, { ariaLabel: `Remove ${name}` }));
    }
    return item;
  });
}

/** The pictures that wait for the next message. `changed()` is called when they do, and `removed()` when the user takes one out. */
export function mountAttachments(root, ui, python, { changed, removed }, attached) {
  let opening = Promise.resolve(); // one after another, so that they keep their order

  function draw() {
    drawPictures(ui.attached, attached, (place) => {
      set(attached.toSpliced(place, 1));
      removed();
      ui.message.focus();
    });
  }

  function set(pictures) {
    attached = pictures;
    draw();
    changed();
  }

  function attach(files) {
    ui.message.focus();
    opening = opening.then(async () => {
      ui.attach.ariaBusy = "true";
      const opened = (await python.call("attach", files)) ?? [];
      const copies = await Promise.all(opened.map(({ place }) => copyOf(files[place])));
      opened.forEach(({ digest, thumbnail }, index) => addPicture(digest, { file: copies[index], thumbnail }));
      set([...attached, ...opened.map(({ digest, name }) => ({ digest, name }))]);
      ui.attach.ariaBusy = "false";
    });
  }

  ui.attach.onclick = () => ui.files.click();
  ui.files.onchange = () => {
    attach([...ui.files.files]);
    ui.files.value = ""; // so that the same file can be picked again
  };
  ui.message.onpaste = (event) => {
    const { files, types } = event.clipboardData;
    // Word and Excel put a picture of the copied text beside the text.
    if (![...files].some(isPicture) || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach([...files]);
  };
  function attachDropped(files) {
    if (!root.checkVisibility()) location.hash = root.id;
    attach(files);
  }
  acceptDrops(root, attachDropped, isPicture);
  python.on("wanted", async (digests) => {
    for (const digest of digests) python.call("supply", digest, (await readPicture(digest))?.file ?? null);
  });

  draw();
  return { get: () => attached, set, opened: () => opening };
}
