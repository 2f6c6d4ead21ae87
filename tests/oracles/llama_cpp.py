"""Token ids, logits and greedy steps from llama.cpp build 9222, for remaking expected values.

No test needs this. To install the build:

    micromamba create -p PREFIX -c conda-forge 'llama.cpp=9222=cpu*'
    export LLAMA_PREFIX=PREFIX

With quantized weights llama.cpp rounds activations to 8 bits unless it has 32 tokens or more at
once. For short prompts and greedy steps, widen the weights to F32 first.
"""

import contextlib
import ctypes as ct
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]

GGML_COMMIT = "3c585b3"  # of build 9222; the structures below change between builds
MAX_BATCH = 256
LOG_LEVEL_ERROR = 4
TYPE_F32 = 0
FLASH_ATTENTION_OFF = 0
POOLING_RANK = 4
CONTEXT_MTP = 1
# These two have only their names in C++.
KEEP_STATES = "_Z29llama_set_embeddings_pre_normP13llama_contextbb"
GET_STATE = "_Z33llama_get_embeddings_pre_norm_ithP13llama_contexti"


def _fields(ctype: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, ctype) for name in names.split()]


class _ModelParams(ct.Structure):
    _fields_ = (
        *_fields(ct.c_void_p, "devices tensor_buft_overrides"),
        *_fields(ct.c_int32, "n_gpu_layers split_mode main_gpu"),
        *_fields(ct.c_void_p, "tensor_split progress_callback progress_data kv_overrides"),
        *_fields(ct.c_bool, "vocab_only use_mmap use_direct_io use_mlock check_tensors"),
        *_fields(ct.c_bool, "use_extra_bufts no_host no_alloc"),
    )


class _ContextParams(ct.Structure):
    _fields_ = (
        *_fields(ct.c_uint32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq"),
        *_fields(ct.c_int32, "n_threads n_threads_batch ctx_type rope_scaling_type"),
        *_fields(ct.c_int32, "pooling_type attention_type flash_attn_type"),
        *_fields(ct.c_float, "rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor"),
        *_fields(ct.c_float, "yarn_beta_fast yarn_beta_slow"),
        ("yarn_orig_ctx", ct.c_uint32),
        ("defrag_thold", ct.c_float),
        *_fields(ct.c_void_p, "cb_eval cb_eval_data"),
        *_fields(ct.c_int32, "type_k type_v"),
        *_fields(ct.c_void_p, "abort_callback abort_data"),
        *_fields(ct.c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
        ("samplers", ct.c_void_p),
        ("n_samplers", ct.c_size_t),
    )


class _Batch(ct.Structure):
    _fields_ = (
        ("n_tokens", ct.c_int32),
        ("token", ct.POINTER(ct.c_int32)),
        *_fields(ct.c_void_p, "embd pos n_seq_id seq_id"),
        ("logits", ct.POINTER(ct.c_int8)),
    )


@ct.CFUNCTYPE(None, ct.c_int, ct.c_char_p, ct.c_void_p)
def _log_errors(level: int, text: bytes, _data: int) -> None:
    if level == LOG_LEVEL_ERROR:
        os.write(2, text)


@functools.cache
def _library() -> ct.CDLL:
    path = Path(os.environ.get("LLAMA_PREFIX", "")) / "lib" / "libllama.so"
    if not path.exists():
        raise RuntimeError(f"{path} not found: set LLAMA_PREFIX to an environment with llama.cpp")
    lib = ct.CDLL(str(path))
    lib.ggml_commit.restype = ct.c_char_p
    if (commit := lib.ggml_commit().decode()) != GGML_COMMIT:
        raise RuntimeError(f"{path} is commit {commit}, not {GGML_COMMIT} (build 9222)")
    ptr, i32, flag = ct.c_void_p, ct.c_int32, ct.c_bool
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "llama_log_set": (None, [ptr, ptr]),
        "llama_model_default_params": (_ModelParams, []),
        "llama_model_load_from_file": (ptr, [ct.c_char_p, _ModelParams]),
        "llama_model_free": (None, [ptr]),
        "llama_model_get_vocab": (ptr, [ptr]),
        "llama_vocab_n_tokens": (i32, [ptr]),
        "llama_vocab_bos": (i32, [ptr]),
        "llama_detokenize": (i32, [ptr, ptr, i32, ptr, i32, flag, flag]),
        "llama_tokenize": (i32, [ptr, ct.c_char_p, i32, ptr, i32, flag, flag]),
        "llama_context_default_params": (_ContextParams, []),
        "llama_init_from_model": (ptr, [ptr, _ContextParams]),
        "llama_adapter_lora_init": (ptr, [ptr, ct.c_char_p]),
        "llama_set_adapters_lora": (i32, [ptr, ptr, ct.c_size_t, ptr]),
        "llama_free": (None, [ptr]),
        "llama_decode": (i32, [ptr, _Batch]),
        "llama_get_embeddings_seq": (ct.POINTER(ct.c_float), [ptr, i32]),
        "llama_get_embeddings": (ct.POINTER(ct.c_float), [ptr]),
        KEEP_STATES: (None, [ptr, flag, flag]),
        GET_STATE: (ct.POINTER(ct.c_float), [ptr, i32]),
        "llama_get_logits": (ct.POINTER(ct.c_float), [ptr]),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(lib, name)
        function.restype, function.argtypes = result, arguments
    lib.llama_log_set(ct.cast(_log_errors, ptr), None)
    lib.llama_backend_init()
    return lib


class Llama:
    """A GGUF run with an f32 KV cache, no flash attention and no weight repacking."""

    def __init__(self, path: Path | str, *, vocab_only: bool = False, threads: int = 1) -> None:
        self._lib = lib = _library()
        self._threads, self._adapter = threads, None
        self._no_devices = (ct.c_void_p * 1)()
        params = lib.llama_model_default_params()
        params.devices = ct.addressof(self._no_devices)
        params.n_gpu_layers = 0
        params.vocab_only = vocab_only
        params.use_extra_bufts = False
        self._model = lib.llama_model_load_from_file(os.fsencode(path), params)
        if not self._model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self._vocab = lib.llama_model_get_vocab(self._model)
        self.vocab_size: int = lib.llama_vocab_n_tokens(self._vocab)
        self.bos: int = lib.llama_vocab_bos(self._vocab)

    def use_adapter(self, path: Path | str) -> None:
        self._adapter = self._lib.llama_adapter_lora_init(self._model, os.fsencode(path))
        if not self._adapter:
            raise RuntimeError(f"llama.cpp cannot load the adapter {path}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lib.llama_model_free(self._model)

    def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = False
    ) -> list[int]:
        data = text.encode()
        ids = (ct.c_int32 * (3 * len(data) + 8))()  # a space can become three byte tokens
        count = self._lib.llama_tokenize(
            self._vocab, data, len(data), ids, len(ids), add_special, parse_special
        )
        if count < 0:
            raise RuntimeError("llama_tokenize failed")
        return ids[:count]

    def detokenize(self, ids: Sequence[int], *, special: bool = False) -> bytes:
        """`special` spells control tokens out."""
        tokens = (ct.c_int32 * len(ids))(*ids)
        text = ct.create_string_buffer(512 * len(ids) + 8)
        count = self._lib.llama_detokenize(
            self._vocab, tokens, len(ids), text, len(text), False, special
        )
        if count < 0:
            raise RuntimeError("llama_detokenize failed")
        return text.raw[:count]

    def logits(self, ids: Sequence[int]) -> Logits:
        """One row for each position."""
        context = self._new_context(len(ids))
        try:
            return np.concatenate(list(self._decode(context, ids)))
        finally:
            self._lib.llama_free(context)

    def greedy(self, ids: Sequence[int], count: int) -> Logits:
        """One row for each greedy step: its argmax is the token. End tokens do not stop it."""
        context = self._new_context(len(ids) + count)
        try:
            rows = []
            for _ in range(count):
                for batch in self._decode(context, ids):
                    row = batch[-1]
                rows.append(row.copy())
                ids = [int(row.argmax())]
            return np.stack(rows)
        finally:
            self._lib.llama_free(context)

    def pooled(self, ids: Sequence[int], width: int, *, rank: bool = False) -> NDArray[np.float32]:
        """An embedder's vector, or with `rank` a reranker's outputs."""
        context = self._new_context(len(ids), embeddings=True, rank=rank)
        try:
            tokens = (ct.c_int32 * len(ids))(*ids)
            if code := self._lib.llama_decode(context, _Batch(len(ids), tokens)):
                raise RuntimeError(f"llama_decode returned {code}")
            found = self._lib.llama_get_embeddings_seq(context, 0)
            return np.ctypeslib.as_array(found, (width,)).copy()
        finally:
            self._lib.llama_free(context)

    def states(self, ids: Sequence[int], width: int) -> NDArray[np.float32]:
        """After the last norm, for each position."""
        context = self._new_context(len(ids), embeddings=True)
        try:
            (_,) = self._decode(context, ids)
            found = self._lib.llama_get_embeddings(context)
            return np.ctypeslib.as_array(found, (len(ids), width)).copy()
        finally:
            self._lib.llama_free(context)

    @contextlib.contextmanager
    def mtp_block(self) -> Iterator[Callable[..., tuple[Logits, NDArray[np.float32]]]]:
        """A function that takes the next token through it, with the state before that token. It
        gives the logits, and the block's output before its norm.
        """
        context = self._new_context(MAX_BATCH, kind=CONTEXT_MTP)
        getattr(self._lib, KEEP_STATES)(context, True, True)

        def run(token: int, state: NDArray[Any]) -> tuple[Logits, NDArray[np.float32]]:
            state = np.ascontiguousarray(state, np.float32)
            batch = _Batch(1, (ct.c_int32 * 1)(token), state.ctypes.data)
            if code := self._lib.llama_decode(context, batch):
                raise RuntimeError(f"llama_decode returned {code}")
            logits = np.ctypeslib.as_array(self._lib.llama_get_logits(context), (self.vocab_size,))
            output = getattr(self._lib, GET_STATE)(context, 0)
            return logits.copy(), np.ctypeslib.as_array(output, state.shape).copy()

        try:
            yield run
        finally:
            self._lib.llama_free(context)

    def _new_context(
        self, length: int, *, embeddings: bool = False, rank: bool = False, kind: int = 0
    ) -> int:
        params = self._lib.llama_context_default_params()
        params.ctx_type = kind
        params.embeddings = embeddings
        if rank:
            params.pooling_type = POOLING_RANK
        params.n_ctx = max(length, MAX_BATCH)
        params.n_batch = params.n_ubatch = MAX_BATCH
        params.n_threads = params.n_threads_batch = self._threads
        params.type_k = params.type_v = TYPE_F32
        params.flash_attn_type = FLASH_ATTENTION_OFF
        params.op_offload = False
        context: int = self._lib.llama_init_from_model(self._model, params)
        if not context:
            raise RuntimeError("llama.cpp cannot create a context")
        if self._adapter:
            one, scale = (ct.c_void_p * 1)(self._adapter), (ct.c_float * 1)(1)
            self._lib.llama_set_adapters_lora(context, one, 1, scale)
        return context

    def _decode(self, context: int, ids: Sequence[int]) -> Iterator[Logits]:
        if len(ids) == 0 or not 0 <= min(ids) <= max(ids) < self.vocab_size:
            raise ValueError(f"need at least one token id, each from 0 to {self.vocab_size - 1}")
        # Equal batches, so that no short remainder is computed with 8-bit activations.
        for part in np.array_split(np.asarray(ids), -(-len(ids) // MAX_BATCH)):
            n = len(part)
            tokens, wanted = (ct.c_int32 * n)(*part.tolist()), (ct.c_int8 * n)(*[1] * n)
            if code := self._lib.llama_decode(context, _Batch(n, tokens, logits=wanted)):
                raise RuntimeError(f"llama_decode returned {code}")
            rows = self._lib.llama_get_logits(context)
            yield np.ctypeslib.as_array(rows, (n, self.vocab_size)).copy()


def margins(logits: Logits) -> NDArray[np.float32]:
    """For each row, the best logit minus the second best."""
    second, best = np.partition(logits, -2, axis=1)[:, -2:].T
    return best - second
