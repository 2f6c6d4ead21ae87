// Keeps each submit short: a driver resets a job after 2 s, and the desktop waits behind it.
// A step's time is its work (see work.py) times the slowness that was measured for its program.
// Nothing waits for a measurement. All times are in milliseconds.
(class Pace {
  static SUBMIT = 30;
  static DISPATCH = 250; // which cannot be cut, so a pass takes fewer rows
  static SAMPLE_EVERY = 250; // while the time cuts nothing
  static TELLING_WORK = 2; // a run with less says little about other programs

  uses = 0; // of the GPU, by anything but the tuner
  overlong = false; // whether a step was submitted that is too long by itself
  #slowness = 1; // for a program that has not been measured
  #programs = new WeakMap();
  #queue;
  #caution;
  #now;

  /** The limits are divided by `caution`, so with 0 there are none. */
  constructor(queue, caution, now = () => performance.now()) {
    [this.#queue, this.#caution, this.#now] = [queue, caution, now];
  }

  /** Calls `submit` with each few of the `steps` of `program`, and with at most `most`. */
  run(program, steps, share, keys, most, submit) {
    const known = this.#known(program);
    const room = Pace.SUBMIT / this.#caution / (known.slowness ?? this.#slowness);
    const parts = [];
    let [total, used, isCut] = [0, 0, false];
    for (const step of steps) {
      const [fixed, byRows] = Pace.#workOf(step, keys);
      const work = fixed + share * byRows;
      const part = parts.at(-1);
      const overruns = part !== undefined && used + work > room;
      if (!part || overruns || part.length >= most) {
        parts.push([step]);
        used = 0;
      } else part.push(step);
      used += work;
      total += work;
      isCut ||= overruns || work > room;
      this.overlong ||= work * Pace.SUBMIT > 2 * room * Pace.DISPATCH;
    }
    const isDue = this.#caution && total && !known.timing && (isCut || this.#now() >= known.due);
    const submitAll = () => parts.forEach((part) => submit(part));
    if (isDue) this.#time(known, total, submitAll);
    else submitAll();
  }

  /** The largest share of its rows with which no step of `program` takes too long. */
  share(program, keys) {
    const room = Pace.DISPATCH / this.#caution / (this.#known(program).slowness ?? this.#slowness);
    return program.reduce((share, step) => {
      const [fixed, byRows] = Pace.#workOf(step, keys);
      return byRows ? Math.min(share, Math.max(0, room - fixed) / byRows) : share;
    }, 1);
  }

  static #workOf({ work }, keys) {
    return [work[0], work[1] + work[2] * Math.min(keys || Infinity, work[3])];
  }

  #known(program) {
    if (!this.#programs.has(program)) this.#programs.set(program, { due: -Infinity });
    return this.#programs.get(program);
  }

  #time(known, work, submit) {
    const drained = () => this.#queue.onSubmittedWorkDone().then(this.#now, () => NaN);
    const [queued, before] = [this.#now(), drained()];
    submit();
    known.timing = Promise.all([before, drained()]).then(([began, ended]) => {
      [known.timing, known.due] = [null, ended + Pace.SAMPLE_EVERY];
      if (ended - began >= 0) this.#learn(known, work, ended - began, ended - queued);
    });
  }

  /** News of the GPU comes late while Python is busy, so `seen` can be off either way. The run
   * surely took no longer than `atMost`. A short run is mostly delay, and raises nothing. */
  #learn(known, work, seen, atMost) {
    const before = known.slowness ?? this.#slowness;
    const lowered = Math.min(before, Math.max(atMost, 1) / work, Math.max(seen / work, before / 2));
    known.slowness = Math.max(lowered, (seen - Pace.SUBMIT) / work);
    if (work >= Pace.TELLING_WORK) this.#slowness = known.slowness;
  }
});
