"""Remake the goldens of fine-tuning and of the exports: `python -m tests.oracles.remake_adapters`.

Needs what `remake.py` does, and peft. `adapter_cases.py` describes the goldens. The tests pin the
digests of the files that the peers read here, so run this whenever an export changes.
"""

import asyncio
import io
import json
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

import tablm
from tablm.formats import exports, gguf
from tablm.formats.hyperparameters import Hyperparameters
from tablm.formats.transformers_tensors import Names
from tablm.models.transformer import Transformer
from tablm.text import tokenizer_from_json
from tablm.text.to_gguf import gguf_metadata
from tablm.training.data.origins import BytesSource
from tests.oracles import adapter_cases as cases
from tests.oracles import goldens, small_models, transformers_model
from tests.oracles.llama_cpp import Llama
from tests.oracles.remake import distance, require

GGUF_NAMES = {
    **{"q": "attn_q", "k": "attn_k", "v": "attn_v", "o": "attn_output", "out": "ssm_out"},
    **{"in_proj_qkv": "attn_qkv", "in_proj_z": "attn_gate"},
    **{"in_proj_a": "ssm_alpha", "in_proj_b": "ssm_beta"},
}


async def network_of(path: Path) -> tablm.nn.Network:
    file = BytesSource(path.read_bytes(), path.name)
    header = await gguf.read_header(file.read, file.size, file.name)
    return tablm.models.from_gguf(Hyperparameters(header, file.name, None))


def unzipped(content: bytes, folder: Path) -> Path:
    zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
    return folder


def lesson(llama: Llama, template: str, messages: list[dict[str, str]]) -> tuple[list, list]:
    """Each reply is learned with the one token that ends it."""

    def ids(count: int, opens: bool) -> list[int]:
        bos = llama.detokenize([llama.bos], special=True).decode()
        (text,), _ = transformers.utils.chat_template_utils.render_jinja_template(
            [messages[:count]], chat_template=template, add_generation_prompt=opens, bos_token=bos
        )
        return llama.tokenize(text, parse_special=True)

    tokens = ids(len(messages), False)
    learned = [False] * len(tokens)
    for index in range(1, len(messages), 2):
        start = len(prompt := ids(index, True))
        while prompt[:start] != tokens[:start]:  # a prompt may open a thought
            start -= 1
        end = start + len(llama.tokenize(messages[index]["content"])) + 1
        learned[start:end] = [True] * (end - start)
    return tokens[:end], learned[:end]


def with_peft(base: torch.nn.Module, folder: Path) -> torch.nn.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # of keys that it did not find
        return peft.PeftModel.from_pretrained(base, folder, is_trainable=True).eval()


def inside_a_multimodal_model(text_model: torch.nn.Module) -> torch.nn.Module:
    config = transformers.Gemma4Config(text_config=text_model.config)
    config.vision_config = config.audio_config = None
    whole = transformers.Gemma4ForConditionalGeneration._from_config(
        config, attn_implementation="eager"
    )
    whole.model.language_model.load_state_dict(text_model.model.state_dict())
    return whole


def remake_adapter(name: str, scratch: Path) -> None:
    path = small_models.write(name, scratch / "base.gguf")
    adapter, golden = cases.adapter(asyncio.run(network_of(path))), {}
    files = {kind: b"".join(adapter.file_parts(f"a.{kind}")) for kind in ("zip", "gguf")}
    (scratch / "adapter.gguf").write_bytes(files["gguf"])
    template = small_models.build(name).metadata["tokenizer.chat_template"]
    with Llama(path) as llama:
        lessons = [lesson(llama, template, example["messages"]) for example in cases.EXAMPLES]
        plain = llama.logits(lessons[0][0])[-cases.LOGIT_ROWS :]
        llama.use_adapter(scratch / "adapter.gguf")
        golden["llama_cpp_logits"] = llama.logits(lessons[0][0])[-cases.LOGIT_ROWS :]
    require(distance(plain, golden["llama_cpp_logits"]) > 0.1, "the adapter hardly shows")

    base = transformers_model.load(name)
    base = inside_a_multimodal_model(base) if name == "gemma4" else base
    model, losses = with_peft(base, unzipped(files["zip"], scratch / name)), []
    for index, (tokens, learned) in enumerate(lessons):
        logits = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0]
        each = torch.nn.functional.cross_entropy(
            logits[:-1], torch.tensor(tokens[1:]), reduction="none"
        )
        losses.append(each[torch.tensor(learned[1:])])
        golden |= {f"tokens.{index}": np.array(tokens), f"learned.{index}": np.array(learned)}
        golden.setdefault("peft_logits", logits[-cases.LOGIT_ROWS :].detach().numpy())
    (loss := torch.cat(losses).mean()).backward()
    for key, weight in model.named_parameters():
        if weight.requires_grad:
            layer, _, module, half = key.split("layers.")[1].split(".")[:4]
            role = module.removesuffix("_proj")
            own = f"blk.{layer}.{GGUF_NAMES.get(role, f'ffn_{role}')}.{half[-1].lower()}"
            golden[f"gradient/{own}"] = weight.grad.numpy()
    apart = distance(golden["llama_cpp_logits"], golden["peft_logits"])
    print(f"{name}: loss {loss.item():.3f}; llama.cpp is {apart:.1e} from PEFT")
    require(apart < 2e-3, "the two peers disagree")
    digests = {f"digest.{kind}": cases.digest(content) for kind, content in files.items()}
    np.savez(goldens.path(f"adapter-{name}"), **golden, **digests, loss=loss.item())


def remake_exports(scratch: Path) -> None:
    weights, metadata = cases.pretrained()
    shape, text = json.loads(metadata["config"]), metadata["tokenizer"]
    tokenizer, golden = tokenizer_from_json(text), {"text": cases.EXPORT_TEXT}
    for kind, quantize in cases.EXPORTS.items():
        if quantize:
            vocabulary = gguf_metadata(tokenizer, text)
            content = b"".join(exports.llama_gguf("mine", shape, weights, vocabulary, quantize))
            (scratch / "mine.gguf").write_bytes(content)
            with Llama(scratch / "mine.gguf") as llama:
                ids = llama.tokenize(cases.EXPORT_TEXT, add_special=True)
                logits = llama.logits(ids)
        else:
            roles = {"eos": (tokenizer.eos_id, tokenizer.decode([tokenizer.eos_id]))}
            content = exports.llama_folder(shape, weights, text, roles, Names(Transformer.names))
            folder = unzipped(content, scratch / "mine")
            ids = transformers.AutoTokenizer.from_pretrained(folder)(cases.EXPORT_TEXT).input_ids
            model = transformers.AutoModelForCausalLM.from_pretrained(folder)
            logits = model(torch.tensor([ids])).logits[0].detach().numpy()
        golden |= {f"ids.{kind}": ids, f"logits.{kind}": logits[-cases.LOGIT_ROWS :]}
        golden[f"digest.{kind}"] = cases.digest(content)
        apart = distance(golden[f"logits.{kind}"], golden["logits.zip"])
        print(f"{kind}: {apart:.1e} from transformers")
        require(apart < (0.05 if kind == "Q8_0" else 2e-3), "the two peers disagree")
    np.savez(goldens.path("exports"), **golden)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        remake_exports(Path(folder))
        for case in cases.NAMES:
            remake_adapter(case, Path(folder))
