// Speed, with its spread over several runs.
import { render } from "../dom.js";
import { bytes, duration, figures, note, number, percent, rate, submits, table } from "./parts.js";

export const title = "Bench";

const MARKUP = `
  <p class="about">How fast the model reads a prompt and writes a reply on this GPU.</p>
  <form data-part="form" class="stacked">
    <label>Prompt tokens <input data-part="prefill" name="prefill" inputmode="numeric" autocomplete="off"></label>
    <label>Reply tokens <input data-part="decode" name="decode" inputmode="numeric" autocomplete="off"></label>
    <label>Runs <input name="runs" inputmode="numeric" placeholder="3" autocomplete="off"></label>
    <button class="primary" data-runs>Run bench</button>
  </form>
  <div data-part="result" class="result"></div>`;

const MEASURES = [
  ["first_token_seconds", "Time to first token", duration],
  ["prefill_tokens_per_second", "Prefill, tokens/s", number],
  ["decode_tokens_per_second", "Decode, tokens/s", number],
  ["sampled_tokens_per_second", "Decode with sampling, tokens/s", number],
  ["speculative_tokens_per_second", "The same with drafts, tokens/s", number],
];

export function mount(root, python) {
  const ui = render(root, MARKUP);
  submits(ui.form, python, "bench");
  return {
    update({ sizes }) {
      for (const name of ["prefill", "decode"]) ui[name].placeholder = sizes?.[name] ?? "auto";
    },
    draw(bench) {
      const rows = MEASURES.map(([key, label, write]) => {
        const { min, max, stdev } = bench.spread[key];
        return [label, ...[bench[key], min, max, stdev].map(write)];
      });
      const runs = bench.spread.first_token_seconds.runs.length;
      const bandwidth = bench.memory_bytes_per_second;
      ui.result.replaceChildren(
        figures(
          ["First token", duration(bench.first_token_seconds), `after ${number(bench.prefill)} tokens`],
          ["Prefill", number(bench.prefill_tokens_per_second), "tokens/s"],
          ["Decode", number(bench.decode_tokens_per_second), "tokens/s"],
          ["Bandwidth used", percent(bench.bandwidth_share), bandwidth ? `of ${rate(bandwidth)}` : "no memory to measure it"],
        ),
        table("Spread", [runs === 1 ? "One run" : `${runs} runs`, "Median", "Least", "Most", "Std. dev."], rows),
        note(
          `${bench.model} on ${bench.adapter}. It takes ${bytes(bench.gpu_bytes)} there, and each token reads ` +
            `${bytes(bench.bytes_per_token)} of weights and cache. The bandwidth is that of a kernel that only reads. ` +
            (bench.drafted_tokens ? `Of ${number(bench.drafted_tokens)} drafted tokens, ${number(bench.accepted_tokens)} were accepted.` : "No token was drafted."),
        ),
      );
    },
  };
}
