// A reply token by token, coloured by how unlikely each was, with the alternatives to each.
import { button, element } from "../dom.js";

const LEGEND = "The stronger the colour, the less likely the token was. Click one, or use the arrow keys, to see its alternatives.";
const VISIBLE = { " ": "␣", "\n": "↵", "\t": "⇥", "\r": "␍" };

const takenOf = ({ choices }) => choices.find(({ taken }) => taken);
const labelOf = ({ label, ends, token }) =>
  ends ? "end of reply" : label.replace(/[ \n\t\r]/g, (space) => VISIBLE[space]) || `token ${token}`;

function percent(probability) {
  if (probability < 0.0001) return "< 0.01%";
  return `${(100 * probability).toFixed(probability < 0.01 ? 2 : 1)}%`;
}

/** Fills `root` with the text `given` and then `places`, as Python's `DrawnTokens.view` gives them. `goOn(at, token)` takes a choice. */
export function drawTokens(root, given, places, goOn) {
  const spans = places.map(drawToken);
  const text = element("div", { className: "token-text", role: "group", ariaLabel: "Tokens" }, element("span", { className: "given" }, given));
  for (const span of spans) text.append(span);
  const card = element("div", { className: "card alternatives", role: "group", ariaLabel: "Alternatives", tabIndex: -1, hidden: true });
  root.replaceChildren(element("small", {}, LEGEND), text, card);
  let at = 0; // the one token that Tab stops at
  spans[at].tabIndex = 0;

  function open(next) {
    spans[at].tabIndex = -1;
    spans[at].ariaExpanded = "false";
    const span = spans[(at = next)];
    span.tabIndex = 0;
    span.ariaExpanded = "true";
    const choices = places[at].choices.map((choice) => drawChoice(choice, () => goOn(at, choice.token)));
    card.replaceChildren(...choices, element("small", {}, "Choose one to go on from it."));
    card.hidden = false;
    placeCard();
    span.focus();
    card.scrollIntoView({ block: "nearest" });
  }

  function placeCard() {
    const [box, within] = [[...spans[at].getClientRects()].at(-1), root.getBoundingClientRect()];
    if (!box) return; // The view is hidden.
    card.style.top = `${box.bottom - within.top + 4}px`;
    card.style.left = `${Math.max(0, Math.min(box.left - within.left, within.width - card.offsetWidth))}px`;
  }
  new ResizeObserver(placeCard).observe(text);

  function close() {
    card.hidden = true;
    spans[at].ariaExpanded = "false";
  }

  text.onclick = ({ target }) => spans.includes(target) && getSelection().isCollapsed && open(spans.indexOf(target));
  root.onkeydown = (event) => {
    const choices = [...card.querySelectorAll("button")];
    const chosen = choices.indexOf(event.target);
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: spans.length - 1 }[event.key];
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (next !== undefined) open(spans[next] ? next : at);
    else if (card.hidden && ["Enter", " ", "ArrowDown"].includes(event.key)) open(at);
    else if (card.hidden) return;
    else if (event.key === "ArrowDown" || (chosen < 0 && ["Enter", " "].includes(event.key))) choices[chosen + 1]?.focus();
    else if (event.key === "ArrowUp") (choices[chosen - 1] ?? spans[at]).focus();
    else if (event.key === "Escape") {
      spans[at].focus();
      close();
    } else return;
    event.preventDefault();
    event.stopPropagation();
  };
  for (const part of [text, card]) {
    part.addEventListener("focusout", ({ relatedTarget }) => root.contains(relatedTarget) || close());
  }
}

function drawToken(place) {
  const taken = takenOf(place);
  const title = `${labelOf(taken)} ${percent(taken.probability)}`;
  const span = element("span", { role: "button", tabIndex: -1, title, ariaLabel: title }, taken.ends ? "" : place.text);
  // What has no width of its own gets a mark, which is not copied with the text.
  if (taken.ends) span.dataset.mark = "end";
  else if (!place.text) span.dataset.mark = "·";
  else if (place.text.startsWith("\n")) span.dataset.mark = "↵";
  span.style.setProperty("--surprise", Math.min(1, -Math.log10(taken.probability) / 2).toFixed(3)); // full at 1%
  return span;
}

function drawChoice(choice, take) {
  const made = button(element(choice.ends ? "em" : "code", {}, labelOf(choice)), "quiet", take);
  made.append(element("span", {}, percent(choice.probability)));
  made.ariaCurrent = String(choice.taken);
  made.style.setProperty("--share", `${100 * choice.probability}%`);
  return made;
}
