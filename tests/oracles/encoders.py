"""Embedders and rerankers: trained ones as they are published, and tiny ones of seeded weights.

A tiny one is a folder of sentence-transformers. It also holds itself as tiny.gguf, as llama.cpp's
converter would write that.
"""

import base64
import json
import math
import shutil
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file

from tests.oracles import seeded
from tests.oracles.cache import unavailable
from tests.oracles.model_file import ModelFile, Tensor, prefixed

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
GRANITE = "ibm-granite/granite-embedding-small-english-r2"
E5, MS_MARCO = "intfloat/e5-small-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
ROBERTA, SMOLLM = "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISIONS = {
    MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    E5: "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    MS_MARCO: "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    GRANITE: "2ab6fa8ea2d674564defd37171ae19079b864b33",
    MULTILINGUAL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    ROBERTA: "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
}
TRAINED = {"minilm": MINILM, "e5": E5, "granite": GRANITE, "ms-marco": MS_MARCO}

QUERY = "What do ravens eat?"
TEXTS = [
    "Ravens eat carrion, insects, grain and berries, and they hide what they cannot finish.",
    "",
    "Ein Café in Zürich — 東京",
    "The tide went out at six.",
]
LONG_TEXT = "It was a long winter, and the birds came close to the house. " * 12
CONTEXT, WIDTH, HEADS, FFN, LAYERS, WINDOW = 128, 32, 4, 64, 3, 8
UNIGRAM_PIECES = 5000

_GEMMA_PROMPTS = {"query": "task: search result | query: ", "document": "title: none | text: "}
_QWEN_TASK = "Given a web search query, retrieve relevant passages that answer the query"
QWEN_TEMPLATE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    f"<|im_start|>user\n<Instruct>: {_QWEN_TASK}\n<Query>: {{query}}\n<Document>: {{document}}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
# The model_type, and then a pooling with any dense stages and prompts, or nothing for a reranker.
TINY: dict[str, tuple[str, dict[str, Any] | None]] = {
    "bert": ("bert", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}),
    "bert-max": (
        "bert",
        {"pooling_mode": "max", "include_prompt": False, "dense": [("Tanh", 12, True)]}
        | {"prompts": {"query": "Find this: ", "passage": "A note: "}},
    ),
    "bert-reranker": ("bert", None),
    "roberta": ("roberta", {"pooling_mode": "mean"}),
    "xlm-roberta-reranker": ("xlm-roberta", None),
    "modernbert": ("modernbert", {"pooling_mode": "mean"}),
    "modernbert-reranker": ("modernbert", None),
    "gemma": (
        "gemma3_text",
        {"pooling_mode": "mean", "dense": [("Identity", 64, False), ("Identity", 32, False)]}
        | {"prompts": _GEMMA_PROMPTS},
    ),
    "qwen3": (
        "qwen3",
        {"pooling_mode": "lasttoken", "prompts": {"query": f"Instruct: {_QWEN_TASK}\nQuery:"}},
    ),
    "qwen3-reranker": ("qwen3", None),
}
WITHOUT_GGUF = ("bert-max", "bert-reranker")  # the format cannot hold them


def download(repository: str, *patterns: str) -> Path:
    try:
        revision = REVISIONS.get(repository)
        return Path(snapshot_download(repository, revision=revision, allow_patterns=list(patterns)))
    except Exception as error:  # the client has no one base class for network failures
        unavailable(f"cannot download {repository}: {error!r}")


def write_trained(repository: str, folder: Path) -> Path:
    return shutil.copytree(download(repository, "*.json", "model.safetensors"), folder)


def tokenizer_json(repository: str) -> dict[str, Any]:
    document = json.loads((download(repository, "tokenizer.json") / "tokenizer.json").read_bytes())
    return document | {"truncation": None, "padding": None}


def _tokenizer(kind: str, ranks: bool) -> dict[str, Any]:
    repositories = {"bert": MINILM, "roberta": ROBERTA, "xlm-roberta": MULTILINGUAL}
    document = tokenizer_json((repositories | {"modernbert": GRANITE}).get(kind, SMOLLM))
    if kind == "xlm-roberta":
        del document["model"]["vocab"][UNIGRAM_PIECES:], document["added_tokens"][4:]
    if kind in ("gemma3_text", "qwen3") and not ranks:
        ids = {"<|im_start|>": 1, "<|endoftext|>": 0}
        start, end = ({"SpecialToken": {"id": token, "type_id": 0}} for token in ids)
        a, b = ({"Sequence": {"id": id, "type_id": 0}} for id in "AB")
        document["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [a, end] if kind == "qwen3" else [start, a, end],
            "pair": [a, b],
            "special_tokens": {t: {"id": t, "ids": [id], "tokens": [t]} for t, id in ids.items()},
        }
    return document


def _tokens(document: dict[str, Any]) -> list[str]:
    vocab = document["model"]["vocab"]
    ids = vocab if isinstance(vocab, dict) else {t: id for id, (t, _) in enumerate(vocab)}
    ids = ids | {token["content"]: token["id"] for token in document["added_tokens"]}
    return sorted(ids, key=ids.__getitem__)


def _config(kind: str, ranks: bool, vocab_size: int) -> dict[str, Any]:
    config = {"model_type": kind, "vocab_size": vocab_size, "max_position_embeddings": CONTEXT}
    config |= {"hidden_size": WIDTH, "intermediate_size": FFN, "num_hidden_layers": LAYERS}
    config |= {"num_attention_heads": HEADS}
    if ranks:
        config |= {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}
    roberta = {"max_position_embeddings": CONTEXT + 2, "type_vocab_size": 1, "pad_token_id": 1}
    decoder = {"num_key_value_heads": 2, "head_dim": 8, "tie_word_embeddings": True}
    return (
        config
        | {
            "bert": {},
            "roberta": roberta,
            "xlm-roberta": roberta,
            "modernbert": {"local_attention": WINDOW, "global_attn_every_n_layers": 2}
            | {"classifier_pooling": "mean"},
            "gemma3_text": decoder
            | {"use_bidirectional_attention": True, "query_pre_attn_scalar": 8}
            | {"sliding_window": WINDOW, "sliding_window_pattern": 2},
            "qwen3": decoder,
        }[kind]
    )


def _shapes(kind: str, ranks: bool, vocab_size: int) -> dict[str, tuple[int, ...]]:
    """By transformers' names."""
    square, up, down, norm = (WIDTH, WIDTH), (FFN, WIDTH), (WIDTH, FFN), (WIDTH,)
    table, score, layers = (vocab_size, WIDTH), (1, WIDTH), "layers"
    if kind == "modernbert":
        outer = {"embeddings.tok_embeddings": table, "embeddings.norm": norm, "final_norm": norm}
        layer = {"attn.Wqkv": (3 * WIDTH, WIDTH), "attn.Wo": square, "mlp.Wi": (2 * FFN, WIDTH)}
        layer |= {"mlp.Wo": down, "attn_norm": norm, "mlp_norm": norm}
        prefix, head = "model.", {"head.dense": square, "head.norm": norm, "classifier": score}
    elif "bert" in kind:
        layers, is_bert = "encoder.layer", kind == "bert"
        outer = {
            "embeddings.word_embeddings": table,
            "embeddings.position_embeddings": (CONTEXT + 2 * (not is_bert), WIDTH),
            "embeddings.token_type_embeddings": (1 + is_bert, WIDTH),
            "embeddings.LayerNorm": norm,
            "pooler.dense": square,
        }
        layer = {f"attention.self.{part}": square for part in ("query", "key", "value")}
        layer |= {"attention.output.dense": square, "intermediate.dense": up, "output.dense": down}
        layer |= {"attention.output.LayerNorm": norm, "output.LayerNorm": norm}
        prefix, head = "roberta.", {"classifier.dense": square, "classifier.out_proj": score}
        prefix, head = ("bert.", {"classifier": score}) if is_bert else (prefix, head)
    else:
        prefix, head, outer = "model.", {}, {"embed_tokens": table, "norm": norm}
        layer = {
            f"self_attn.{part}_proj": square if part in "qo" else (16, WIDTH) for part in "qkvo"
        }
        layer |= {"self_attn.q_norm": (8,), "self_attn.k_norm": (8,), "mlp.down_proj": down}
        layer |= {"mlp.gate_proj": up, "mlp.up_proj": up}
        norms = ["input", "post_attention", "pre_feedforward", "post_feedforward"]
        layer |= {f"{name}_layernorm": norm for name in norms[: 2 if kind == "qwen3" else 4]}
    outer |= {f"{layers}.{n}.{name}": s for n in range(LAYERS) for name, s in layer.items()}
    outer.pop("layers.0.attn_norm", None)
    modules = {prefix + name: s for name, s in outer.items()} | head if ranks else outer
    has_bias = [
        name
        for name in modules
        if name == "classifier" or (layers != "layers" and not name.endswith("embeddings"))
    ]
    biases = {f"{name}.bias": modules[name][:1] for name in has_bias}
    return {f"{name}.weight": shape for name, shape in modules.items()} | biases


def _weight(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Large enough for attention to be sharp, and for the two kinds of GELU to differ."""
    values = seeded.uniform(name, math.prod(shape), -1, 1).reshape(shape)
    if len(shape) == 1:
        return (0.3 * values + name.endswith("weight")).astype(np.float32)
    return (values * 2 / math.sqrt(shape[1])).astype(np.float32)


def write_tiny(name: str, folder: Path) -> Path:
    kind, stated = TINY[name]
    ranks, pooling = stated is None, dict(stated or {})
    tokenizer = _tokenizer(kind, ranks)
    size = len(_tokens(tokenizer))
    weights = {key: _weight(key, shape) for key, shape in _shapes(kind, ranks, size).items()}
    roles = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": CONTEXT}
    roles["pad_token"] = next(t["content"] for t in tokenizer["added_tokens"] if t["special"])
    roles |= {"sep_token": "[SEP]"} if kind == "bert" else {}
    roles["model_input_names"] = ["input_ids", "attention_mask"] + ["token_type_ids"] * (
        kind == "bert"
    )
    files: dict[str, Any] = {
        "config.json": _config(kind, ranks, size),
        "model.safetensors": weights,
    }
    files |= {"tokenizer.json": tokenizer, "tokenizer_config.json": roles}
    dense, stages, width = {}, ["Transformer", "Pooling"], WIDTH
    for activation, outputs, biased in pooling.pop("dense", []):
        place, module = len(stages), "activation" if activation == "Tanh" else "linear"
        shapes = {"linear.weight": (outputs, width)} | (
            {"linear.bias": (outputs,)} if biased else {}
        )
        own = {key: _weight(f"{place}.{key}", shape) for key, shape in shapes.items()}
        files[f"{place}_Dense/model.safetensors"] = own
        files[f"{place}_Dense/config.json"] = {
            **{"in_features": width, "out_features": outputs, "bias": biased},
            "activation_function": f"torch.nn.modules.{module}.{activation}",
        }
        dense[f"dense_{place}.weight"], width = own["linear.weight"], outputs
        stages.append("Dense")
    if not ranks:
        files["config_sentence_transformers.json"] = {"prompts": pooling.pop("prompts", {})}
        files["1_Pooling/config.json"] = pooling | {"word_embedding_dimension": WIDTH}
        files["modules.json"] = [
            {"idx": n, "name": str(n), "path": f"{n}_{stage}" if n else ""}
            | {"type": f"sentence_transformers.models.{stage}"}
            for n, stage in enumerate(stages)
        ]
    for file, content in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        if file.endswith(".json"):
            (folder / file).write_text(json.dumps(content))
        else:
            save_file(content, folder / file, {"format": "pt"})
    if name not in WITHOUT_GGUF:
        _as_gguf(kind, ranks, weights, dense, tokenizer).write(folder / "tiny.gguf")
    return folder


def _as_gguf(
    kind: str, ranks: bool, weights: dict[str, Any], dense: dict[str, Any], tokenizer: Any
) -> ModelFile:
    names = {"modernbert": "modern-bert", "gemma3_text": "gemma-embedding", "qwen3": "qwen3"}
    architecture = names.get(kind, "bert")
    code = next(code for code, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    name_map, tensors = gguf.get_tensor_name_map(code, LAYERS), dict(dense)
    for key, values in weights.items():
        key = key.removeprefix("roberta.").removeprefix("model.")
        if key.startswith("pooler"):
            continue
        if kind == "modernbert":
            key = key.replace("classifier", "classifier.out_proj")
        if kind in ("gemma3_text", "qwen3"):
            key = f"model.{key}"
        if kind == "gemma3_text" and key.endswith("norm.weight"):
            values = values + 1
        values = values[2:] if "roberta" in kind and "position" in key else values
        is_one_row = values.ndim == 2 and len(values) == 1
        tensors[name_map.get_name(key, (".weight", ".bias"))] = values[0] if is_one_row else values

    settings: dict[str, Any] = {"block_count": LAYERS, "context_length": CONTEXT}
    settings |= {"embedding_length": WIDTH, "feed_forward_length": FFN}
    settings |= {"attention.head_count": HEADS}
    settings["pooling_type"] = 4 if ranks else {"bert": 2, "qwen3": 3}.get(kind, 1)
    window = {"attention.sliding_window": WINDOW, "attention.sliding_window_pattern": 2}
    decoder = {"attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6}
    decoder |= {"attention.key_length": 8, "attention.value_length": 8}
    settings |= {
        "bert": {"attention.layer_norm_epsilon": 1e-12, "attention.causal": False},
        "modern-bert": window
        | {"attention.layer_norm_epsilon": 1e-5, "attention.causal": False}
        | {"rope.freq_base": 160000.0, "rope.freq_base_swa": 1e4},
        "gemma-embedding": decoder
        | window
        | {"rope.freq_base": 1e6, "dense_2_feat_in": WIDTH, "dense_2_feat_out": 64}
        | {"dense_3_feat_in": 64, "dense_3_feat_out": WIDTH},
        "qwen3": decoder | {"rope.freq_base": 1e4},
    }[architecture]
    metadata = {"general.architecture": architecture}
    vocabulary = gguf_vocabulary(tokenizer, kind)
    if kind == "qwen3" and ranks:
        answers = [vocabulary["tokenizer.ggml.tokens"].index(word) for word in ("yes", "no")]
        tensors["cls.output.weight"] = tensors["token_embd.weight"][answers]
        settings["classifier.output_labels"] = ["yes", "no"]
        metadata["tokenizer.chat_template.rerank"] = QWEN_TEMPLATE
        vocabulary["tokenizer.ggml.add_eos_token"] = False
    metadata |= prefixed(architecture, settings) | vocabulary
    return ModelFile(metadata, {name: Tensor(values) for name, values in tensors.items()})


def gguf_vocabulary(document: dict[str, Any], kind: str) -> dict[str, Any]:
    tokens, model = _tokens(document), document["model"]
    kinds = [int(gguf.TokenType.NORMAL)] * len(tokens)
    for token in document["added_tokens"]:
        kinds[token["id"]] = 3 if token["special"] else 4
    keys: dict[str, Any] = {"add_bos_token": kind != "qwen3", "add_eos_token": kind != "bert"}
    if kind == "bert":
        spelled = (t[2:] if t.startswith("##") else f"▁{t}" for t in tokens)
        tokens = [t if k == 3 else own for t, own, k in zip(tokens, spelled, kinds, strict=True)]
        keys |= {"model": "bert", "unknown_token_id": 100, "seperator_token_id": 102}
    elif kind == "xlm-roberta":
        table = base64.b64decode(document["normalizer"]["precompiled_charsmap"])
        keys |= {"model": "t5", "scores": [float(score) for _, score in model["vocab"]]}
        keys |= {"add_space_prefix": True, "remove_extra_whitespaces": True}
        keys |= {"precompiled_charsmap": table, "unknown_token_id": 3}
        kinds[3] = int(gguf.TokenType.UNKNOWN)
    else:
        pre = {"roberta": "roberta-bpe", "modernbert": "modern-bert"}.get(kind, "smollm")
        merges = [each if isinstance(each, str) else " ".join(each) for each in model["merges"]]
        keys |= {"model": "gpt2", "pre": pre, "merges": merges}
    ends = {
        "bert": (101, 102),
        "modernbert": (50281, 50282),
        "gemma3_text": (1, 0),
        "qwen3": (1, 0),
    }
    keys["bos_token_id"], keys["eos_token_id"] = ends.get(kind, (0, 2))
    keys |= {"tokens": tokens, "token_type": kinds, "token_type_count": 1 + (kind == "bert")}
    return prefixed("tokenizer.ggml", keys)
