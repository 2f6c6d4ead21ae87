// A worker that runs the functions of one script on bytes that it is lent, and gives those back.
(class Thread {
  started; // resolves to false if the work must stay on the caller's thread
  #worker;
  #waiting = new Map(); // by a call's id, where 0 is the start
  #calls = 0;

  /** `script` is an expression, whose value has the functions. */
  constructor(script) {
    const serve = (functions) => {
      const stops = new Map();
      self.onmessage = async ({ data: { id, name, bytes, rest } }) => {
        if (!name) return stops.get(id)?.abort();
        const answer = { id, bytes };
        stops.set(id, new AbortController());
        try {
          answer.result = await functions[name](bytes, ...rest, stops.get(id).signal);
        } catch ({ name, message }) {
          answer.error = { name, message };
        }
        stops.delete(id);
        self.postMessage(answer, [bytes.buffer]);
      };
      self.postMessage({ id: 0 });
    };
    const source = new Blob([`const functions = ${script}\n(${serve})(functions);`], { type: "text/javascript" });
    this.started = new Promise((resolve, reject) => {
      // While WebDriver BiDi drives Firefox 153, as Playwright does, this `new Worker` sometimes never
      // returns. A worker cannot tell whether it is driven, so Firefox always goes without.
      if (navigator.userAgent.includes("Firefox")) return resolve(false);
      this.#worker = new Worker(URL.createObjectURL(source));
      this.#waiting.set(0, () => resolve(true));
      this.#worker.onmessage = ({ data }) => {
        this.#waiting.get(data.id)(data);
        this.#waiting.delete(data.id);
      };
      this.#worker.onerror = (event) => reject(event.preventDefault());
    }).catch(() => false);
  }

  async call(name, bytes, rest, signal) {
    const id = ++this.#calls;
    this.#worker.postMessage({ id, name, bytes, rest }, [bytes.buffer]);
    signal.onabort = () => this.#waiting.has(id) && this.#worker.postMessage({ id });
    const data = await new Promise((resolve) => this.#waiting.set(id, resolve));
    return { ...data, error: data.error && Object.assign(new Error(), data.error) };
  }
});
