// Downloads. Their failures are recorded, never thrown.
(() => {
  /** Moves the body of one response into buffers. Unlike `arrayBuffer()`, it notices a connection
   * that has gone silent, and keeps what arrived before a break. */
  class Transfer {
    failure = null;
    #controller = new AbortController();
    #patience;
    #reader;
    #scratch; // read into again and again: fresh memory for each chunk costs more than the copy
    #rest = new Uint8Array();

    async #watched(work) {
      const timer = setTimeout(() => {
        this.failure ??= `nothing came for ${this.#patience / 1000} seconds`;
        this.abort();
      }, this.#patience);
      try {
        return await work();
      } catch {
        this.failure ??= "the connection failed";
      } finally {
        clearTimeout(timer);
      }
    }

    /** The response, or undefined. */
    async start(url, options, patienceMs) {
      this.#patience = patienceMs;
      const { signal } = this.#controller;
      const response = await this.#watched(() => fetch(url, { ...options, signal }));
      try {
        this.#reader = response?.body?.getReader({ mode: "byob" });
        this.#scratch = new ArrayBuffer(1 << 20);
      } catch {
        this.#reader = response.body.getReader(); // a body that is no byte stream
      }
      return response;
    }

    /** Gives the count of bytes written, which falls short at the end of the body or at a failure. */
    async fill(target) {
      let filled = 0;
      while (filled < target.length) {
        if (!this.#rest.length) {
          const next = await this.#watched(() => this.#reader?.read(this.#scratch && new Uint8Array(this.#scratch)));
          if (!next?.value?.length) break;
          this.#rest = next.value;
          this.#scratch &&= next.value.buffer;
        }
        const part = this.#rest.subarray(0, target.length - filled);
        target.set(part, filled);
        filled += part.length;
        this.#rest = this.#rest.subarray(part.length);
      }
      return filled;
    }

    /** Whether the body goes on. Reading to its end also lets the connection be used again. */
    async hasMore() {
      return (await this.fill(new Uint8Array(1))) > 0;
    }

    abort() {
      this.#controller.abort();
    }
  }

  const AT_ONCE = 4; // ranges of one file
  const queues = new Map(); // by URL, a function for each range that lets it start

  async function inTurn(url, work) {
    const queue = queues.get(url) ?? [];
    queues.set(url, queue);
    await new Promise((start) => queue.push(start) <= AT_ONCE && start());
    try {
      return await work();
    } finally {
      queue.shift();
      queue[AT_ONCE - 1]?.();
      if (!queue.length) queues.delete(url);
    }
  }

  /** A range from its request to its end, into `bytes` from `at` on. Ranges can be ordered ahead. */
  function deliver(bytes, at, url, options, patienceMs, signal) {
    const transfer = new Transfer();
    signal.onabort = () => transfer.abort();
    return inTurn(url, async () => {
      const response = await transfer.start(url, options, patienceMs);
      const count = response?.status === 206 ? await transfer.fill(bytes.subarray(at)) : 0;
      const hasMore = at + count === bytes.length && (await transfer.hasMore());
      transfer.abort();
      const head = ({ ok, status, url, redirected, headers }) => ({ ok, status, url, redirected, headers: new Map(headers) });
      return { response: response && head(response), count, hasMore, failure: transfer.failure };
    });
  }

  return { Transfer, deliver };
})();
