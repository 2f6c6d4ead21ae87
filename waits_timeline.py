import time, gc, functools, collections, inspect, importlib
from tablm import browser
now = time.perf_counter
T0, spans, busy, stack = [0.0], [], collections.defaultdict(list), []
def _find(path):
    mod, _, rest = path.partition(":"); o = importlib.import_module(mod); *a, n = rest.split(".")
    for x in a: o = getattr(o, x)
    return o, n
def watch(*paths):
    for path in paths:
        try: _watch(path)
        except Exception as e: print("no", path, repr(e))
def _watch(path):
    o, n = _find(path); f = getattr(o, n); name = path.partition(":")[2]
    static = inspect.ismethod(f)
    if inspect.iscoroutinefunction(f):
        async def w(*a, **k):
            t = now()
            try: return await f(*a, **k)
            finally: spans.append((name, t, now()))
    else:
        def w(*a, **k):
            t = now(); stack.append(0)
            try: return f(*a, **k)
            finally:
                d = now() - t; busy[name].append((t, d - stack.pop()))
                if stack: stack[-1] += d
    setattr(o, n, staticmethod(w) if static else w)
def _gc(phase, info, t=[0]):
    if phase == "start": t[0] = now()
    else: busy["(gc)"].append((t[0], now() - t[0]))
gc.callbacks.append(_gc)
_gaps = browser.evaluate("() => { const g = []; let last = performance.now(), t0 = last; const i = setInterval(() => { const n = performance.now(); if (n - last > 80) g.push(Math.round(last - t0) + '+' + Math.round(n - last)); last = n; }, 10); return () => { clearInterval(i); return g.join(' '); }; }")
def begin():
    spans.clear(); busy.clear(); T0[:] = [now(), _gaps()]
def show():
    t0, by = T0[0], collections.defaultdict(list)
    for n, a, b in spans: by[n].append((a - t0, b - t0))
    for n, v in sorted(by.items(), key=lambda x: min(x[1])):
        print(f"  {n:28}", " ".join(f"{a:.2f}-{b:.3f}" for a, b in v) if len(v) <= 8 else f"{len(v)}x from {min(v)[0]:.2f} to {max(b for _, b in v):.2f}, mean {sum(b-a for a, b in v)/len(v)*1e3:.1f} ms, most {max(b-a for a, b in v)*1e3:.0f}")
    for n, v in sorted(busy.items(), key=lambda x: -sum(d for _, d in x[1])):
        print(f"  busy {n:28} {sum(d for _, d in v):.3f} s in {len(v)}, most {max(d for _, d in v)*1e3:.0f} ms, from {v[0][0]-t0:.2f} to {v[-1][0]-t0:.2f}")
    print("  gaps", T0[1](), flush=True)
COMMON = "jinja2:Environment.compile tablm.gpu.templates:render tablm.gpu.kernel:specialize tablm.engine.engine:Engine.trace tablm.fusion:plan tablm.gpu.program:_Launch.row tablm.gpu.adapter:Device._compile tablm.gpu.program:Program.link tablm.engine.engine:Engine.program tablm.generation.stepping:prepare tablm.tuning:variants_for".split()
LOAD = "tablm.gpu.adapter:_request_device tablm.loading.load:locate tablm.loading.load:read_contents tablm.loading.load:_drafter tablm.formats.gguf:_Cursor._fetched_strings tablm.loading.gguf_model:tokenizer_from_gguf tablm.loading.placement:Placement.reserve tablm.loading.weights:fill tablm.loading.weights:_place tablm.gpu.arena:Arena.write_bytes tablm.gpu.arena:Arena.allocate tablm.gpu.program:Program.run tablm.storage.remote:UrlSource.fetch tablm.storage.cache_checksums:checksums_of tablm.storage.folders:Folder.write_at_once tablm.storage.cache_entry:Entry.obtain tablm.storage.cache_entry:Entry._adopt tablm.storage.locks:acquire tablm.storage.model_files:ServedFiles.finish tablm.storage.model_files:ServedFiles.keep tablm.storage.model_files:ServedFiles.pause".split()
async def load(url, **options):
    import tablm, sys
    t = now(); import tablm.loading.load; a = now(); import jinja2; print(f"imports: loading {a - t:.2f}, jinja {now() - a:.2f}")
    watch(*COMMON, *LOAD); begin(); marks = {}
    def progress(done, total): marks.setdefault(10 * done // total, round(now() - T0[0], 2))
    model = await tablm.load(url, progress=progress, **options); loaded = now()
    out = await model.generate("Once upon a time", max_tokens=1, temperature=0, ignore_eos=True)
    print(f"{options}: load {loaded - T0[0]:.2f}, first token {now() - T0[0]:.2f}", out.tokens, model.notes, "tenths", list(marks.values())); show()
    return model
