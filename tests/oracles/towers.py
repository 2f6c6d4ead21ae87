"""Small random models that see, each as NAME/ and as NAME.gguf with mmproj-NAME.gguf.

towers.golden.npz holds, from `remake_towers.py`, under CASE.KEY:

    pixels, embed, layer.1, output   a `sample` of the tower's values for both pictures
    logits                           of the last ROWS tokens of TEXT, after both pictures
    prompt_tokens, greedy, steps     the length of the `conversation`, the reply, and its logits
    sizes                            that `shapes` are resized to, by default
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TEXT, ROWS, STEPS, COLUMNS = "Hello, what is in the two of them?", 3, 6, slice(0, 400, 5)
FFN, LAYERS = 40, 2
REAL, QUESTION, REAL_TOKENS = "HuggingFaceTB/SmolVLM-256M-Instruct", "Describe the shape.", 8
REAL_REVISION = "d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    text_model: str
    model_type: str
    kind: str
    width: int
    patch: int
    merge: int
    marker: str
    tokens: tuple[str, ...]
    image_tokens: int | None = None


_GEMMA4 = (
    "gemma4",
    "gemma4",
    "gemma4v",
    32,
    16,
    3,
    "<|image|>",
    ("<|image|>", "<|image>", "<image|>"),
)
_QWEN = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"
_GEMMA3 = "<start_of_image>", "<image_soft_token>", "<end_of_image>"
_SMOL = "<image>", "<fake_token_around_image>", "<global-img>"
_TILES = tuple(f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3))
CASES = {
    "gemma4": Case(*_GEMMA4, image_tokens=70),
    "gemma4-280": Case(*_GEMMA4),
    "gemma4-large": Case(*_GEMMA4, image_tokens=70),  # as the 26B and the 31B
    "gemma3": Case("gemma3", "gemma3", "gemma3", 48, 14, 2, _GEMMA3[0], _GEMMA3),
    "qwen35": Case("qwen35", "qwen3_5", "qwen3vl_merger", 48, 16, 2, "".join(_QWEN), _QWEN),
    "smolvlm": Case("llama-mix", "idefics3", "idefics3", 32, 8, 2, _SMOL[0], _SMOL + _TILES),
}
RESIZING = "gemma4-280", "qwen35", "smolvlm"
DOCUMENTS = "config", "tokenizer", "chat_template", "preprocessor_config"
# As in SmolVLM 2.2B, its patches leave a few pixels of a tile over.
SIZES, SMOL_LONGEST, LARGE_WINDOW = {"gemma3": 84, "idefics3": 68}, 204, 80
TEMPLATE = r"""{%- for message in messages %}{{ 'START' + message.role + '\n' }}
{%- for part in ([{'text': message.content}] if message.content is string else message.content) %}
{{- 'MARKER' if part.type == 'image' else part.text }}{% endfor %}{{ '\n' }}{% endfor %}
{{- 'STARTmodel\n' if add_generation_prompt }}"""
STARTS = {"gemma4": "<bos>", "gemma3": "<bos>", "qwen35": "<|im_start|>"}


def start_of(name: str) -> str:
    return STARTS.get(CASES[name].text_model, "<|begin_of_text|>")


def drawn(width: int, height: int) -> NDArray[np.uint8]:
    """No two patches are alike."""
    y, x = np.mgrid[:height, :width]
    channels = x * 255 // width, (x * y // 37 + y) % 256, (x // 9 + y // 13) % 2 * 180 + y % 70
    return np.stack(channels, -1).astype(np.uint8)


def pictures() -> list[NDArray[np.uint8]]:
    return [drawn(410, 230), drawn(97, 150)]


def shapes() -> list[list[int]]:
    """Widths and heights, from icons to photos."""
    from tests.oracles import seeded

    sides = (
        seeded.integers("shapes", 80, 2400).reshape(-1, 2) // np.tile([1, 1, 7, 30], 10)[:, None]
    )
    return [*(sides + 16).tolist(), [1, 1], [150, 1], [2, 390], [48, 80], [4032, 3024]]


def red_circle() -> NDArray[np.uint8]:
    y, x = np.mgrid[:384, :512]
    inside = (x - 256) ** 2 + (y - 192) ** 2 < 130**2
    return np.where(inside[..., None], [220, 20, 20], 255).astype(np.uint8)


def conversation(first: object, second: object) -> list[Json]:
    one, two = ({"type": "image", "image": each} for each in (first, second))
    before, after = ({"type": "text", "text": text} for text in ("Hello and", " is to you?"))
    return [
        {"role": "user", "content": [one, before]},
        {"role": "assistant", "content": "Hello you"},
        {"role": "user", "content": [before, two, after]},
    ]


def sample(values: NDArray[Any]) -> NDArray[Any]:
    return values.ravel()[np.linspace(0, values.size - 1, 499).astype(int)]


def _modules(name: str, model_width: int) -> Iterator[tuple[str, str, tuple[int, ...], bool]]:
    """Each one's name in an mmproj file and in a folder, its shape, and whether it has a bias."""
    case = CASES[name]
    width, patch, merged = case.width, case.patch, case.width * case.merge**2
    square, vector = (width, width), (width,)
    up, down = (FFN, width), (width, FFN)
    if case.kind == "gemma4v":
        root, biased, layers = "vision_tower", False, "encoder.layers"
        outer = [("patch_embd", "patch_embedder.input_proj", (width, 3 * patch**2))]
        yield (
            "mm.input_projection",
            "embed_vision.embedding_projection",
            (model_width, width),
            False,
        )
        inner = [
            *((f"attn_{p}", f"self_attn.{p[0]}_proj.linear", square) for p in (*"qkv", "out")),
            *((f"attn_{part}_norm", f"self_attn.{part}_norm", (width // 2,)) for part in "qk"),
            *((f"ffn_{part}", f"mlp.{part}_proj.linear", up) for part in ("gate", "up")),
            ("ffn_down", "mlp.down_proj.linear", down),
            ("ln1", "input_layernorm", vector), ("ln2", "pre_feedforward_layernorm", vector),
            ("attn_post_norm", "post_attention_layernorm", vector),
            ("ffn_post_norm", "post_feedforward_layernorm", vector),
        ]  # fmt: skip
    elif case.kind == "qwen3vl_merger":
        root, biased, layers = "visual", True, "blocks"
        outer = [
            ("patch_embd", "patch_embed.proj", (width, 3, 2, patch, patch)),
            ("post_ln", "merger.norm", vector),
        ]
        yield "v.position_embd", "visual.pos_embed", (49, width), False
        yield "mm.0", "visual.merger.linear_fc1", (merged, merged), True
        yield "mm.2", "visual.merger.linear_fc2", (model_width, merged), True
        inner = [
            ("attn_qkv", "attn.qkv", (3 * width, width)), ("attn_out", "attn.proj", square),
            ("ffn_up", "mlp.linear_fc1", up), ("ffn_down", "mlp.linear_fc2", down),
            ("ln1", "norm1", vector), ("ln2", "norm2", vector),
        ]  # fmt: skip
    else:
        root = "vision_tower.vision_model" if case.kind == "gemma3" else "vision_model"
        biased, layers, places = True, "encoder.layers", (SIZES[case.kind] // patch) ** 2
        outer = [
            ("patch_embd", "embeddings.patch_embedding", (width, 3, patch, patch)),
            ("post_ln", "post_layernorm", vector),
        ]
        yield "v.position_embd", f"{root}.embeddings.position_embedding", (places, width), False
        if case.kind == "gemma3":
            own = "multi_modal_projector.mm_"
            yield "mm.soft_emb_norm", f"{own}soft_emb_norm", vector, False
            yield "mm.input_projection", f"{own}input_projection", (width, model_width), False
        else:
            yield "mm.model.fc", "connector.modality_projection.proj", (model_width, merged), False
        inner = [
            *((f"attn_{p}", f"self_attn.{p}_proj", square) for p in ("q", "k", "v", "out")),
            ("ffn_up", "mlp.fc1", up), ("ffn_down", "mlp.fc2", down),
            ("ln1", "layer_norm1", vector), ("ln2", "layer_norm2", vector),
        ]  # fmt: skip
    for ours, theirs, shape in outer:
        yield f"v.{ours}", f"{root}.{theirs}", shape, biased
    for layer in range(LAYERS):
        for ours, theirs, shape in inner:
            yield f"v.blk.{layer}.{ours}", f"{root}.{layers}.{layer}.{theirs}", shape, biased


def _tensors(name: str, model_width: int) -> tuple[Json, Json]:
    """As llama.cpp's converter writes them, and as the folder holds them."""
    from tests.oracles import seeded

    case, mmproj, folder = CASES[name], {}, {}

    def add(ours: str, theirs: str, shape: tuple[int, ...], low: float, high: float) -> None:
        values = seeded.uniform(f"{name} {ours}", int(np.prod(shape)), low, high)
        folder[theirs] = values.astype(np.float32).reshape(shape)
        mmproj[ours] = np.atleast_1d(folder[theirs])

    for ours, theirs, shape, biased in _modules(name, model_width):
        reach = 2 / np.prod(shape[1:]) ** 0.5
        limits = (-reach, reach) if len(shape) > 1 else (0.3, 1.0)
        add(
            f"{ours}.weight",
            f"{theirs}.weight".replace("mm_input_projection.", "mm_input_projection_"),
            shape,
            *limits,
        )
        if biased:
            add(f"{ours}.bias", f"{theirs}.bias", shape[:1], -0.5, 0.5)
        for side in ("input", "output") if name == "gemma4" and theirs.endswith("linear") else ():
            for end, low in ("min", -2), ("max", 1):
                add(
                    f"{ours}.{side}_{end}",
                    theirs.removesuffix("linear") + f"{side}_{end}",
                    (),
                    low,
                    low + 1,
                )
    first = mmproj["v.patch_embd.weight"]
    if case.kind == "gemma4v":
        table = "vision_tower.patch_embedder.position_embedding_table"
        add("v.position_embd.weight", table, (2, 900, case.width), -0.5, 0.5)
        mmproj["v.patch_embd.weight"] = first.reshape(-1, case.patch, case.patch, 3).transpose(
            0, 3, 1, 2
        )
    for part in ("std_bias", "std_scale") if name == "gemma4-large" else ():
        add(f"v.{part}", f"vision_tower.{part}", (case.width,), 0.5, 1.5)
    if case.kind == "qwen3vl_merger":
        mmproj["v.patch_embd.weight"], mmproj["v.patch_embd.weight.1"] = np.moveaxis(first, 2, 0)
    if case.kind == "gemma3":  # with the names that its first files have exchanged
        mmproj["mm.soft_emb_norm.weight"] = mmproj["mm.soft_emb_norm.weight"] + 1
        other = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
        mmproj = {re.sub("ffn_[a-z]+", lambda m: other[m[0]], k): v for k, v in mmproj.items()}
    prefix = "" if case.kind == "gemma3" else "model."
    return mmproj, {prefix + key: values for key, values in folder.items()}


def _with_tokens(metadata: Json, name: str) -> Json:
    """The markers take the place of unused tokens, or of the last pairs of letters."""
    tokens, kinds, merges = (
        list(metadata[f"tokenizer.ggml.{key}"]) for key in ("tokens", "token_type", "merges")
    )
    own = CASES[name].tokens
    first = 200 if "gemma" in name else len(tokens) - 5 - len(own)
    tokens[first : first + len(own)], kinds[first : first + len(own)] = own, [3] * len(own)
    template = TEMPLATE.replace("START", start_of(name)).replace("MARKER", CASES[name].marker)
    return {
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": merges if "gemma" in name else merges[: -len(own)],
        "tokenizer.chat_template": template,
    }


def _configs(name: str, text: Json, ids: list[int]) -> tuple[Json, Json]:
    """config.json and preprocessor_config.json."""
    case, halves = CASES[name], {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    vision = {"hidden_size": case.width, "intermediate_size": FFN, "patch_size": case.patch}
    usual = {"num_hidden_layers": LAYERS, "num_attention_heads": 2}
    if case.kind == "gemma4v":
        is_large = name == "gemma4-large"
        vision |= usual | {
            "num_key_value_heads": 2, "head_dim": case.width // 2, "position_embedding_size": 900,
            "use_clipped_linears": name == "gemma4", "standardize": is_large,
        }  # fmt: skip
        own, processor = {"image_token_id": ids[0], "audio_config": None}, {}
        if is_large:
            text = text | {"hidden_size_per_layer_input": 0, "sliding_window": LARGE_WINDOW}
            text["use_bidirectional_attention"] = "vision"
    elif case.kind == "qwen3vl_merger":
        vision |= {"depth": LAYERS, "num_heads": 2, "num_position_embeddings": 49}
        vision["out_hidden_size"] = text["hidden_size"]
        own = {"vision_start_token_id": ids[0], "image_token_id": ids[1]}
        size = {"shortest_edge": 1 << 16, "longest_edge": 1 << 24}
        processor = halves | {"size": size, "patch_size": case.patch}
    else:
        vision |= usual | {"image_size": (side := SIZES[case.kind])}
        if case.kind == "gemma3":
            vision["vision_use_head"] = False
            own = {"mm_tokens_per_image": 9, "image_token_index": ids[1]}
            processor = halves | {"size": {"height": side, "width": side}}
        else:
            own = {"scale_factor": case.merge, "image_token_id": ids[0], "pad_token_id": 0}
            processor = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.4, 0.5]}
            processor |= {"size": {"longest_edge": SMOL_LONGEST}}
            processor |= {"max_image_size": {"longest_edge": side}}
    parts = {"model_type": case.model_type, "text_config": text, "vision_config": vision}
    return parts | own | {"tie_word_embeddings": text["tie_word_embeddings"]}, processor


def write(name: str, folder: Path) -> None:
    from tests.oracles import folders, small_models
    from tests.oracles.model_file import ModelFile, prefixed

    case = CASES[name]
    model = small_models.build(case.text_model)
    changes, unused = _with_tokens(model.metadata, name), {}
    if name == "gemma4-large":
        changes |= {"gemma4.embedding_length_per_layer_input": 0}
        changes |= {"gemma4.attention.sliding_window": LARGE_WINDOW}
        unused = dict.fromkeys(
            k for k in model.tensors if re.search(r"per_layer|\.(inp_gate|proj|post_norm)", k)
        )
    model = model.changed(changes, unused)
    model.write(folder / f"{name}.gguf")

    saved = folders.expected()["models"][case.text_model]
    ids = [model.metadata["tokenizer.ggml.tokens"].index(token) for token in case.tokens]
    config, processor = _configs(name, saved["config"], ids)
    ours, theirs = _tensors(name, model_width := saved["config"]["hidden_size"])
    settings = {
        "projector_type": case.kind, "embedding_length": case.width, "feed_forward_length": FFN,
        "block_count": LAYERS, "attention.head_count": 2, "attention.layer_norm_epsilon": 1e-6,
        "patch_size": case.patch, "image_size": SIZES.get(case.kind, 224),
        "projection_dim": model_width, "image_mean": processor.get("image_mean", [0.0] * 3),
        "image_std": processor.get("image_std", [1.0] * 3),
    }  # fmt: skip
    settings |= {"projector.scale_factor": case.merge} if case.kind in SIZES else {}
    settings |= {"preproc_image_size": SMOL_LONGEST} if name == "smolvlm" else {}
    metadata = {"general.architecture": "clip", **prefixed("clip.vision", settings)}
    tensors = {key: np.ascontiguousarray(values) for key, values in ours.items()}
    ModelFile(metadata, {}).changed({}, tensors).write(folder / f"mmproj-{name}.gguf")

    prefixes = {"gemma3": "language_model.model.", "smolvlm": "model.text_model."}
    prefix = prefixes.get(name, "model.language_model.")
    per_layer = (key for key in saved["shapes"] if unused and "per_layer" in key)
    theirs |= dict.fromkeys(key.replace("model.", prefix, 1) for key in per_layer)
    folders.write(case.text_model, folder / name, config, prefix=prefix, tensors=theirs)
    template = {"chat_template": model.metadata["tokenizer.chat_template"]}
    documents = {
        "tokenizer": folders._tokenizer(model.metadata),
        "tokenizer_config": {"add_bos_token": name == "smolvlm", "bos_token": start_of(name)},
        "chat_template": template,
        "preprocessor_config": processor,
    }
    for stem, document in documents.items():
        (folder / name / f"{stem}.json").write_text(json.dumps(document))
