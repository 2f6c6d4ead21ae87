// What is entered at the prompt waits in the box until Python is free, and then runs in order.
import { MapMode } from "./runtime/codemirror-state/index.js";

/**
 * `await needsMore(source)` is true, false, or null if Python is gone. `await run(source)` lasts
 * until Python is free again. `waiting(is)` tells whether anything is held up by that.
 */
export function createTypeahead(view, { needsMore, run, waiting }) {
  let breaks = []; // the line breaks that Python has not looked at yet
  let reading = false;
  let running = false;

  const upTo = ({ from }) => view.state.sliceDoc(0, from);
  const report = () => waiting(running && breaks.length > 0);

  async function read() {
    reading = true;
    while (breaks.length > 0) {
      const [first] = breaks;
      const source = upTo(first);
      const more = await needsMore(source);
      if (breaks[0] !== first || source !== upTo(first)) continue; // It was edited meanwhile.
      breaks.shift();
      if (more === null || (more && !first.final)) continue;
      running = true;
      view.dispatch({ changes: { from: 0, to: first.to } });
      await run(source.trimEnd());
      running = false;
      report();
    }
    reading = false;
  }

  return {
    /** Ends the last line with `lineBreak`. If it is `final`, even unfinished source runs. */
    enter(lineBreak, { final }) {
      const from = view.state.doc.length;
      const to = from + lineBreak.length;
      view.dispatch({ changes: { from, insert: lineBreak }, selection: { anchor: to }, scrollIntoView: true });
      breaks.push({ from, to, final });
      report();
      if (!reading) read();
    },
    /** Keeps up with an edit. To delete a line break takes its Enter back. */
    follow(changes) {
      for (const each of breaks) {
        each.from = changes.mapPos(each.from, 1, MapMode.TrackAfter);
        each.to = changes.mapPos(each.to, -1);
      }
      breaks = breaks.filter(({ from }) => from !== null);
      report();
    },
    busy: () => reading,
    /** What is waiting stays in the box, and does not run. */
    withdraw() {
      breaks = [];
      report();
    },
  };
}
