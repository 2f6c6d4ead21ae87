// Lays out the panels, and connects each to its namesake in tablm.app.
import { element } from "./dom.js";
import { keep, recall } from "./memory.js";
import * as chat from "./panels/chat.js";
import * as device from "./panels/device.js";
import * as lab from "./panels/lab.js";
import * as picker from "./panels/picker.js";
import * as repl from "./panels/repl.js";
import * as train from "./panels/train.js";
import { createPython } from "./python.js";
import { exposeToScripts } from "./scripting.js";

const TABS = { chat, train, lab, repl };

const main = document.querySelector("main");
const welcome = document.getElementById("welcome");
const python = createPython({ crashed: showCrash });
const { connect } = python;
const wide = matchMedia("(min-width: 60rem)"); // as in style.css, where the REPL leaves the tabs

device.mount(document.getElementById("device"), connect("device"));
picker.mount(document.getElementById("picker"), connect("picker"), connect);
const tabs = Object.fromEntries(Object.entries(TABS).map(([name, panel]) => [name, addTab(name, panel)]));
wide.onchange = selectFromAddress;
addEventListener("hashchange", selectFromAddress);
addEventListener("click", dropSecondClick, { capture: true });
selectFromAddress();
offerWaysIn();
exposeToScripts(connect);
python.start();
// Only once Python is up, so that storing the site for offline use does not slow its start.
connect("device").on("state", () => navigator.serviceWorker?.register("offline.js").catch(console.warn));

function addTab(name, { title, mount }) {
  const button = element("button", { id: `${name}-tab`, type: "button", onclick: () => go(name) }, title);
  const section = element("section", { id: name, className: "card panel", ariaLabel: title });
  main.querySelector("#tabs").append(button);
  main.append(section);
  return { button, section, ...mount(section, connect(name), connect) };
}

/** It would act twice, or press what has taken the button's place. Small ones are for pressing on. */
function dropSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not(.small, [aria-expanded])")) return;
  event.preventDefault();
  event.stopPropagation();
}

function go(name) {
  history.replaceState(null, "", `#${name}`); // so that a reload comes back to it
  selectFromAddress();
}

function selectFromAddress() {
  const named = location.hash.slice(1);
  const chosen = Object.hasOwn(tabs, named) && !(wide.matches && named === "repl") ? named : "chat";
  for (const [name, { button, section }] of Object.entries(tabs)) {
    button.ariaCurrent = String(name === chosen);
    section.classList.toggle("selected", name === chosen);
  }
}

/** Until the visitor has taken one, or has found a model by themselves. */
function offerWaysIn() {
  function dismiss() {
    welcome.hidden = true;
    keep("welcomed", "1");
  }
  welcome.hidden = recall("welcomed") !== null;
  for (const way of welcome.querySelectorAll("button")) {
    way.onclick = () => {
      dismiss();
      go(way.value);
      tabs[way.value].focus();
    };
  }
  connect("picker").on("state", ({ model }) => model && dismiss());
  connect("train").on("state", ({ run }) => run && !welcome.hidden && dismiss());
}

/** What the user wrote and read stays on the page. */
function showCrash(reason) {
  const notice = document.getElementById("crash");
  const controls = [...main.querySelectorAll("section :is(button, input, select):enabled")];
  function show(crashed) {
    notice.hidden = !crashed;
    document.body.classList.toggle("crashed", crashed);
    for (const control of controls) control.disabled = crashed;
  }
  notice.querySelector("p").textContent = `Python has stopped (${reason}).`;
  notice.querySelector("button").onclick = () => {
    show(false);
    python.start();
  };
  show(true);
}
