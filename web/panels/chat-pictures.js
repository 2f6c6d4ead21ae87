// The pictures of a message. Each is a `digest` and a `name`.
import { readAttachment } from "../attachment-store.js";
import { button, drawList, element } from "../dom.js";

/** With `remove(place)`, each has a button for that. */
export function drawPictures(list, pictures, remove) {
  list.hidden = pictures.length === 0;
  drawList(list, pictures, ({ digest, name }) => {
    const item = element("li", { title: name });
    readAttachment(digest).then((record) =>
      item.prepend(record ? element("img", { src: record.thumbnail, alt: name }) : element("small", {}, `${name} is no longer stored`)),
    );
    if (remove) {
      const cross = button("×", "small", () => remove([...list.children].indexOf(item)));
      item.append(Object.assign(cross, { ariaLabel: `Remove ${name}` }));
    }
    return item;
  });
}
