// A worker that runs the functions of one script on bytes that it is lent, and gives those back.
(class Thread {
  started; // resolves to false if the page allows no worker
  #worker;

  /** `script` is an expression, whose value has the functions. */
  constructor(script) {
    const serve = (functions) => {
      self.onmessage = async ({ data: { name, bytes, rest }, ports: [port] }) => {
        const stop = new AbortController();
        const answer = { bytes };
        port.onmessage = () => stop.abort();
        try {
          answer.result = await functions[name](bytes, ...rest, stop.signal);
        } catch ({ name, message }) {
          answer.error = { name, message };
        }
        port.postMessage(answer, [bytes.buffer]);
        port.close();
      };
      self.postMessage("started");
    };
    const source = new Blob([`const functions = ${script}\n(${serve})(functions);`], { type: "text/javascript" });
    this.started = new Promise((resolve, reject) => {
      this.#worker = new Worker(URL.createObjectURL(source));
      this.#worker.onmessage = () => resolve(true);
      this.#worker.onerror = (event) => reject(event.preventDefault());
    }).catch(() => false);
  }

  async call(name, bytes, rest, signal) {
    const { port1, port2 } = new MessageChannel();
    this.#worker.postMessage({ name, bytes, rest }, [bytes.buffer, port2]);
    signal.onabort = () => port1.postMessage("stop");
    const { data } = await new Promise((resolve) => (port1.onmessage = resolve));
    port1.close();
    return { ...data, error: data.error && Object.assign(new Error(), data.error) };
  }
});
