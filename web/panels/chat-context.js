// When the context is full: the offer of a larger one, if the model has one that would do.
import { render, say } from "../dom.js";

const MARKUP = `
  <span data-part="about"></span>
  <button data-part="reload" type="button" class="small"></button>`;

const counted = (tokens) => tokens.toLocaleString("en");

export function mount(root, chat, picker) {
  const ui = render(root, MARKUP);
  let [wanted, model, loading] = [null, null, false];

  function draw() {
    const largest = model?.largest_context ?? 0;
    root.hidden = !wanted || wanted.least > largest;
    if (root.hidden) return;
    const context = Math.min(wanted.ample, largest);
    say(ui.about, `This model can hold up to ${counted(largest)} tokens.${model.can_reload ? "" : " Load it again at the Python prompt, with a larger context."}`);
    say(ui.reload, model.can_reload ? `Reload with a context of ${counted(context)}` : null);
    ui.reload.disabled = loading;
    ui.reload.onclick = () => picker.call("reload", context);
  }
  chat.on("state", (state) => {
    wanted = state.wantedContext;
    draw();
  });
  picker.on("state", (state) => {
    [model, loading] = [state.model, state.busy];
    draw();
  });
}
