"""Remake the golden of `towers.py`: `python -m tests.oracles.remake_towers`.

Needs torch, torchvision, Pillow and transformers, whose processors resize and place the pictures.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers as hf

from tests.oracles import goldens, towers


def processor_of(name: str, folder: Path) -> Any:
    case = towers.CASES[name]
    document, settings, template = (
        json.loads((folder / f"{stem}.json").read_bytes())
        for stem in ("tokenizer", "preprocessor_config", "chat_template")
    )
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    document["added_tokens"] = [plain | token for token in document["added_tokens"]]
    document.get("pre_tokenizer", {}).update(trim_offsets=False)
    words = tokenizers.Tokenizer.from_str(json.dumps(document))

    def tokenizer(**named: str) -> Any:
        return hf.PreTrainedTokenizerFast(
            tokenizer_object=words, extra_special_tokens=named, pad_token=case.tokens[-1]
        )

    if case.kind == "gemma4v":
        own = dict(zip(("image_token", "boi_token", "eoi_token"), case.tokens, strict=True))
        own |= {f"{part}_token": "<mask>" for part in ("audio", "boa", "eoa")}
        return hf.Gemma4Processor(
            feature_extractor=hf.Gemma4AudioFeatureExtractor(),
            image_processor=hf.Gemma4ImageProcessor(max_soft_tokens=case.image_tokens or 280),
            tokenizer=tokenizer(**own),
            video_processor=hf.Gemma4VideoProcessor(),
            **template,
        )
    if case.kind == "gemma3":
        own = dict(zip(("boi_token", "image_token", "eoi_token"), case.tokens, strict=True))
        pictures = hf.Gemma3ImageProcessor(**settings)
        return hf.Gemma3Processor(pictures, tokenizer(**own), image_seq_length=9, **template)
    if case.kind == "idefics3":
        pictures = hf.Idefics3ImageProcessor(**settings)
        return hf.Idefics3Processor(pictures, tokenizer(), image_seq_len=16, **template)
    pictures = hf.Qwen2VLImageProcessor(**settings)
    return hf.Qwen3VLProcessor(pictures, tokenizer(), hf.Qwen3VLVideoProcessor(), **template)


def in_rows(name: str, inputs: Any, values: torch.Tensor) -> np.ndarray:
    """A row for each patch, picture by picture and row by row, without padding."""
    if "gemma4" in name:
        return values[inputs["image_position_ids"][..., 0] >= 0].numpy()
    if name != "qwen35":
        return values.flatten(0, -2).numpy()
    grids = inputs["image_grid_thw"].tolist()
    parts = zip(values.split([h * w for _, h, w in grids]), grids, strict=True)
    squares = (x.view(h // 2, w // 2, 2, 2, -1).transpose(1, 2) for x, (_, h, w) in parts)
    return torch.cat([each.flatten(0, 3) for each in squares]).numpy()


def patches_of(name: str, pixels: torch.Tensor) -> torch.Tensor:
    side = towers.CASES[name].patch
    if "gemma4" in name:
        return 2 * pixels.unflatten(-1, (-1, 3)).transpose(-1, -2).flatten(-2) - 1
    if name == "qwen35":
        return pixels.view(-1, 3, 2, side * side)[:, :, 0].flatten(1)
    return torch.nn.functional.unfold(pixels.flatten(0, -4), side, stride=side).transpose(1, 2)


def resized(name: str, processor: Any, width: int, height: int) -> list[int]:
    """The size of all its tiles together. Qwen's are under the bound that tablm has by default."""
    case, bound = towers.CASES[name], {"shortest_edge": 1 << 16, "longest_edge": 1 << 20}
    options = {"qwen35": {"size": bound}, "smolvlm": {"return_row_col_info": True}}.get(name, {})
    picture = torch.zeros((3, height, width), dtype=torch.uint8)
    found = processor.image_processor([picture], input_data_format="channels_first", **options)
    if name == "qwen35":
        return (case.patch * found["image_grid_thw"][0].flip(0)[:2]).tolist()
    if name == "smolvlm":
        return [towers.SIZES[case.kind] * found[key][0][0] for key in ("cols", "rows")]
    return (case.patch * (found["image_position_ids"][0].amax(0) + 1)).tolist()


def remake(name: str, scratch: Path) -> dict[str, Any]:
    towers.write(name, scratch)
    model, report = hf.AutoModelForImageTextToText.from_pretrained(
        scratch / name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if any(report.values()):
        raise SystemExit(f"{name}: transformers reports {report}")
    processor, seen = processor_of(name, scratch / name), {}
    pictures = [torch.from_numpy(each).permute(2, 0, 1) for each in towers.pictures()]

    def inputs_of(text: str) -> Any:
        return processor(
            text=[text], images=[pictures], return_tensors="pt", add_special_tokens=False
        )

    own = next(m for key, m in model.model.named_children() if key.startswith(("vision", "visual")))
    blocks = next(m for m in own.modules() if isinstance(m, torch.nn.ModuleList))
    blocks[0].register_forward_pre_hook(lambda _, args: seen.update(embed=args[0]))
    blocks[1].register_forward_hook(lambda _, __, out: seen.update({"layer.1": out}))
    text_model = getattr(model.model, "language_model", None) or model.model.text_model
    text_model.register_forward_pre_hook(
        lambda _, __, given: seen.update(vectors=given["inputs_embeds"]), with_kwargs=True
    )
    start = "" if name == "qwen35" else towers.start_of(name)
    inputs = inputs_of(start + 2 * towers.CASES[name].marker + towers.TEXT)
    golden = {"logits": model(**inputs).logits[0, -towers.ROWS :, towers.COLUMNS].numpy()}
    output = seen.pop("vectors")[inputs["input_ids"] == model.config.image_token_id]
    seen["pixels"] = patches_of(name, inputs["pixel_values"])
    golden |= {key: towers.sample(in_rows(name, inputs, values)) for key, values in seen.items()}
    golden["output"] = towers.sample(output.numpy())

    if name in towers.RESIZING:
        golden["sizes"] = np.int16([resized(name, processor, *each) for each in towers.shapes()])

    messages = towers.conversation(None, None)
    inputs = inputs_of(processor.apply_chat_template(messages, add_generation_prompt=True))
    settings = {"max_new_tokens": towers.STEPS, "do_sample": False, "eos_token_id": None}
    out = model.generate(**inputs, **settings, output_logits=True, return_dict_in_generate=True)
    steps, length = torch.cat(out.logits), inputs["input_ids"].shape[1]
    golden |= {"prompt_tokens": length, "greedy": out.sequences[0, length:].numpy()}
    print(name, length, golden["greedy"], "margin", -steps.topk(2).values.diff().max().item())
    return golden | {"steps": steps[:, towers.COLUMNS].numpy()}


def real_answer() -> dict[str, Any]:
    """With one tile, which is what image_tokens=64 gives."""
    model = hf.AutoModelForImageTextToText.from_pretrained(towers.REAL, dtype=torch.float32)
    processor = hf.AutoProcessor.from_pretrained(towers.REAL, size={"longest_edge": 512})
    content = [{"type": "image"}, {"type": "text", "text": towers.QUESTION}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    inputs = processor(text=text, images=[towers.red_circle()], return_tensors="pt")
    length = inputs["input_ids"].shape[1]
    tokens = model.generate(**inputs, max_new_tokens=towers.REAL_TOKENS, do_sample=False)[
        0, length:
    ]
    print(repr(processor.decode(tokens)))
    return {"real.prompt_tokens": length, "real.greedy": tokens.numpy()}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    hf.LlamaConfig.validate = lambda _: None  # it wants heads that divide the width
    with tempfile.TemporaryDirectory() as folder:
        found = {
            f"{case}.{key}": value
            for case in towers.CASES
            for key, value in remake(case, Path(folder)).items()
        }
    np.savez_compressed(goldens.path("towers"), **found, **real_answer())
