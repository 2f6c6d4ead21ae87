// A dispatch costs 11 µs from Python and 0.3 µs from here, so Python lists the steps once and this
// replays them. It also holds the error scopes, because WebGPU reports a fault late and otherwise
// carries on with wrong numbers.
(class Replayer {
  // Tokens, verdicts and logits are read again and again, so a few such buffers are kept.
  static IDLE_READERS = 8;
  static IDLE_READER_BYTES = 1 << 20;

  fault = null; // the first one: { kind, message }
  isTrial = false; // its work is the tuner's
  #device;
  #pace;
  #checks = new Set();
  #idleReaders = [];

  constructor(device, pace) {
    this.#device = device;
    this.#pace = pace;
  }

  /** Runs `work`, and keeps the first error that the GPU reports for it. */
  #watch(kind, work) {
    const scopes = ["out-of-memory", "validation"];
    for (const scope of scopes) this.#device.pushErrorScope(scope);
    try {
      return work();
    } catch (error) {
      this.#fail(kind, error);
    } finally {
      const check = Promise.all(scopes.map(() => this.#device.popErrorScope()))
        .then(([invalid, refused]) => {
          if (refused) this.#fail("memory", refused);
          if (invalid) this.#fail(kind, invalid);
        })
        .catch((error) => this.#fail(kind, error))
        .finally(() => this.#checks.delete(check));
      this.#checks.add(check);
    }
  }

  #fail(kind, error) {
    this.fault ??= { kind, message: error.message };
  }

  /** Firefox looks for finished work only every 100 ms, unless something is submitted. */
  async #nudged(promise) {
    if (!navigator.userAgent.includes("Firefox")) return promise;
    const timer = setInterval(() => this.#device.queue.submit([]), 4);
    return promise.finally(() => clearInterval(timer));
  }

  allocate(size) {
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    return this.#watch("memory", () => this.#device.createBuffer({ size, usage }));
  }

  write(buffer, offset, bytes) {
    if (!this.isTrial) this.#pace.uses++;
    this.#watch("work", () => this.#device.queue.writeBuffer(buffer, offset, bytes));
  }

  copy(source, sourceOffset, target, targetOffset, size) {
    this.#watch("work", () => {
      const encoder = this.#device.createCommandEncoder();
      encoder.copyBufferToBuffer(source, sourceOffset, target, targetOffset, size);
      this.#device.queue.submit([encoder.finish()]);
    });
  }

  copyWithin(moves, spare) {
    this.#watch("work", () => {
      const encoder = this.#device.createCommandEncoder();
      for (const [buffer, source, target, size] of moves) {
        encoder.copyBufferToBuffer(buffer, source, spare, 0, size);
        encoder.copyBufferToBuffer(spare, 0, buffer, target, size);
      }
      this.#device.queue.submit([encoder.finish()]);
    });
  }

  /** Makes steps of [pipeline, layout, [[buffer, offset, size], ...], grid, batched, option, work]. */
  bind(rows) {
    return this.#watch("work", () =>
      rows.map(([pipeline, layout, ranges, grid, batched, option = 0, work = [0, 0, 0, 0]]) => {
        const entries = ranges.map(([buffer, offset, size], binding) => ({
          binding,
          resource: { buffer, offset, size },
        }));
        const group = this.#device.createBindGroup({ layout, entries });
        return { pipeline, group, grid, batched, option, work };
      }),
    );
  }

  rebind(steps, places, rows) {
    this.bind(rows)?.forEach((step, index) => (steps[places[index]] = step));
  }

  /** Submits the steps, at most `batch` at a time, on the first `share` of each batched grid's y axis.
   * Given `times`, it runs them so often, and reads a range of a buffer after each run. */
  replay(all, share, batch, options, keys, times, buffer, offset, size) {
    if (!this.isTrial) this.#pace.uses++;
    const chosen = all.filter(({ option }) => !(option & ~options));
    const submit = (steps) => this.#pace.run(all, steps, share, keys, batch, (some) => this.#submit(some, share));
    if (!times) return this.#watch("work", () => submit(chosen));
    return this.#readBack(times * size, (reader) => {
      const copyAfter = (run) => ({ copy: [buffer, offset, reader, run * size, size], work: [0, 0, 0, 0] });
      submit([].concat(...Array.from({ length: times }, (_, run) => [...chosen, copyAfter(run)])));
    });
  }

  #submit(steps, share) {
    const encoder = this.#device.createCommandEncoder();
    let pass = null;
    for (const { pipeline, group, grid, batched, copy } of steps) {
      if (copy) {
        pass?.end();
        pass = null;
        encoder.copyBufferToBuffer(...copy);
        continue;
      }
      pass ??= encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(grid[0], batched ? Math.ceil(grid[1] * share - 1e-9) : grid[1], grid[2]);
    }
    pass?.end();
    this.#device.queue.submit([encoder.finish()]);
  }

  /** Submits each step in a pass of its own, and gives the timestamps of their starts and ends. */
  async time(all, batch, keys) {
    const steps = all.filter(({ option }) => !option);
    const size = 16 * steps.length;
    const usage = GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    // Queries resolve only to multiples of 256 bytes, and a submit may start at any step.
    const [stamps, resolved] = [size, 16 * batch].map((size) =>
      this.#watch("work", () => this.#device.createBuffer({ size, usage })),
    );
    const querySet = this.#watch("work", () =>
      this.#device.createQuerySet({ type: "timestamp", count: 2 * batch }),
    );
    this.#watch("work", () => {
      let start = 0;
      this.#pace.run(all, steps, 1, keys, batch, (some) => {
        const encoder = this.#device.createCommandEncoder();
        some.forEach(({ pipeline, group, grid }, index) => {
          const places = { beginningOfPassWriteIndex: 2 * index, endOfPassWriteIndex: 2 * index + 1 };
          const pass = encoder.beginComputePass({ timestampWrites: { querySet, ...places } });
          pass.setPipeline(pipeline);
          pass.setBindGroup(0, group);
          pass.dispatchWorkgroups(...grid);
          pass.end();
        });
        encoder.resolveQuerySet(querySet, 0, 2 * some.length, resolved, 0);
        encoder.copyBufferToBuffer(resolved, 0, stamps, 16 * start, 16 * some.length);
        start += some.length;
        this.#device.queue.submit([encoder.finish()]);
      });
    });
    const bytes = await this.read(stamps, 0, size);
    for (const each of [stamps, resolved, querySet]) each?.destroy();
    return bytes;
  }

  /** The bytes as they are once the work submitted so far has run. Look at `fault` before use. */
  read(buffer, offset, size) {
    return this.#readBack(size, (reader) => this.copy(buffer, offset, reader, 0, size));
  }

  /** The bytes that `fill` has copied to the buffer which it is given. */
  async #readBack(size, fill) {
    const small = size <= Replayer.IDLE_READER_BYTES;
    const reader = this.#watch("work", () => {
      const idle = small ? this.#idleReaders.pop() : undefined;
      let target = idle;
      if (!idle || idle.size < size) {
        idle?.destroy();
        const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
        target = this.#device.createBuffer({ size: Math.max(size, 16384), usage });
      }
      fill(target);
      return target;
    });
    const checked = this.settle();
    try {
      await this.#nudged(reader.mapAsync(GPUMapMode.READ, 0, size));
      const bytes = reader.getMappedRange(0, size).slice(0);
      reader.unmap();
      if (small && this.#idleReaders.length < Replayer.IDLE_READERS) this.#idleReaders.push(reader);
      else reader.destroy();
      await checked;
      return bytes;
    } catch (error) {
      await checked; // an earlier fault is the likelier cause
      // Only a loss aborts a mapping here, and a busy GPU reports it once its work has drained.
      if (error.name === "AbortError") await this.#lostWithin(30_000);
      this.#fail("work", error);
      await this.settle();
    }
  }

  /** Resolves when every error so far has been reported. */
  async settle() {
    await Promise.all(this.#checks);
    // Calls on a lost device fail a moment before the loss itself is reported.
    if (this.fault) await this.#lostWithin(200);
  }

  async #lostWithin(milliseconds) {
    let timer;
    await Promise.race([this.#device.lost, new Promise((go) => (timer = setTimeout(go, milliseconds)))]);
    clearTimeout(timer);
  }

  /** Resolves when the work submitted so far has run. */
  async finish() {
    const done = this.#nudged(this.#device.queue.onSubmittedWorkDone());
    await Promise.all([this.settle(), done.catch((error) => this.#fail("work", error))]);
  }

  close() {
    for (const reader of this.#idleReaders.splice(0)) reader.destroy();
  }
});
