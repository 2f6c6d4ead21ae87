// Small helpers for drawing. Only `render` parses HTML, and it takes no values.

/** Fills `root` with a panel's fixed markup, and returns its elements by their data-part. */
export function render(root, markup) {
  root.innerHTML = markup;
  const parts = [...root.querySelectorAll("[data-part]")];
  return Object.fromEntries(parts.map((part) => [part.dataset.part, part]));
}

/** A new element. Strings among `children` become text. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Shows `text` in `target`, or hides it if there is none. */
export function say(target, text) {
  if (target.textContent !== (text ?? "")) target.textContent = text; // or it is read out again
  target.hidden = !text;
}

/** Has `act(event)` answer the form. While it works, a second press of Enter does nothing. */
export function onSubmit(form, act) {
  let working = false;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (working) return;
    working = true;
    await Promise.resolve(act(event)).finally(() => (working = false));
  };
}

/** Keeps the end of `content` in view, unless the user scrolls up. Returns a way back to the end. */
export function follow(content) {
  const scroller = content.parentElement;
  let following = true;
  let lastTop = 0;
  function toEnd() {
    following = true;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  }
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
    following = atEnd || (following && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
  });
  const observer = new ResizeObserver(() => following && content.offsetHeight > 0 && toEnd());
  observer.observe(content);
  observer.observe(scroller);
  return toEnd;
}

const drawnFrom = new WeakMap();

/** Gives `list` a child `draw(item)` for each item. An unchanged one keeps its focus and selection. */
export function drawList(list, items, draw) {
  const keys = items.map((item) => JSON.stringify(item));
  const wanted = new Set(keys);
  for (const child of [...list.children]) {
    if (!wanted.has(drawnFrom.get(child))) child.remove();
  }
  keys.forEach((key, index) => {
    if (drawnFrom.get(list.children[index]) === key) return;
    const child = draw(items[index]);
    drawnFrom.set(child, key);
    list.insertBefore(child, list.children[index] ?? null);
  });
  while (list.children.length > keys.length) list.lastChild.remove();
}

export function button(label, className, onclick, disabled = false) {
  return element("button", { type: "button", className, onclick, disabled }, label);
}

/** Has `toggle` show and hide `part`. */
export function discloses(toggle, part) {
  toggle.setAttribute("aria-controls", part.id);
  toggle.ariaExpanded = "false";
  toggle.onclick = () => {
    part.hidden = !part.hidden;
    toggle.ariaExpanded = String(!part.hidden);
    if (!part.hidden) part.querySelector("input, textarea").focus();
  };
}

/** Has `opener` open the hidden file input `field`, and gives `take` the files that are picked. */
export function picks(opener, field, take) {
  opener.onclick = () => field.click();
  field.onchange = () => {
    if (field.files.length > 0) take([...field.files]);
    field.value = ""; // so that the same file can be picked again
  };
}

/** A button that puts `read()` on the clipboard, and says how that went. */
export function copyButton(label, read, className = "quiet small") {
  let timer;
  const made = button(label, className, async () => {
    try {
      await navigator.clipboard.writeText(read());
      made.textContent = "Copied";
    } catch {
      made.textContent = "The browser refused to copy";
    }
    clearTimeout(timer);
    timer = setTimeout(() => (made.textContent = label), 2000);
  });
  return made;
}

/** A label with a large value and a note, for a <dl class="figures">. */
export function drawFigure([label, value, note]) {
  const figure = element("dd", {}, element("strong", {}, value), element("small", {}, note));
  return element("div", {}, element("dt", {}, label), figure);
}

/** Shows a progress report's text in `label`, and its fraction, if it has one, in `bar`. */
export function showProgress(label, bar, progress) {
  say(label, progress?.text);
  if (typeof progress?.fraction === "number") bar.value = progress.fraction;
  else bar.removeAttribute("value");
}

/** Whether the user answers `question` with `verb`. Unlike `confirm`, it lets the page draw. */
export function confirmed(question, verb) {
  const buttons = [
    element("button", { autofocus: true }, "Cancel"),
    element("button", { value: "yes", className: "primary" }, verb),
  ];
  const form = element("form", { method: "dialog", className: "actions" }, ...buttons);
  const dialog = element("dialog", { className: "card", ariaLabel: question });
  dialog.append(element("p", {}, question), form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
