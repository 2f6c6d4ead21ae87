"""Digests of what llama.cpp and transformers answer, and the script that remakes them.

    LLAMA_PREFIX=... PYTHONPATH=py python -m tests.oracles.tokenizer_expected

It needs llama.cpp (see llama_cpp.py) and `pip install gguf transformers==5.27.1`.
"""

import base64
import functools
import hashlib
import json
import tempfile
from pathlib import Path
from unittest import mock

from tests.oracles import downloads, template_cases, tokenizer_files
from tests.oracles.tokenizer_strings import strings

PATH = Path(__file__).with_suffix(".json")
STRING_COUNT = 2000
DIGEST_LENGTH = 3  # one for each string, so that a failure can name it; 18 bits each


@functools.cache
def expected():
    return json.loads(PATH.read_text("utf-8"))


def digest(value, length=DIGEST_LENGTH):
    return base64.b64encode(hashlib.sha256(json.dumps(value).encode()).digest()).decode()[:length]


def _gguf_file(name, folder):
    if name in downloads.VOCABULARIES:
        return downloads.vocabulary(name)
    return write_gguf(folder / f"{name}.gguf", tokenizer_files.metadata(name))


def write_gguf(path, metadata):
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    for key, value in metadata.items():
        if key.endswith("_id"):
            writer.add_uint32(key, value)
        elif key.startswith(("tokenizer.", "general.name")):
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def _tokenizer_answers(llama):
    return "".join(
        digest([llama.tokenize(text, parse_special=special) for special in (False, True)])
        for text in strings(STRING_COUNT)
    )


def _template_answers(name, llama):
    """For each case: transformers' prompt and llama.cpp's ids for it, or null if it is refused."""
    import jinja2
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    keys = tokenizer_files.metadata(template_cases.TEMPLATES[name])
    names = {
        role: keys["tokenizer.ggml.tokens"][keys[f"tokenizer.ggml.{role}_id"]]
        for role in ("bos_token", "eos_token")
    }
    renderer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **names)
    renderer.chat_template = template_cases.source(name)
    answers = {}
    for case, (messages, options) in template_cases.CASES.items():
        options = {"add_generation_prompt": True, **options}
        try:
            with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
                clock.now.return_value = template_cases.NOW
                prompt = renderer.apply_chat_template(messages, tokenize=False, **options)
        except (jinja2.TemplateError, TypeError):
            answers[case] = None
            continue
        add_bos = not prompt.startswith(names["bos_token"])
        ids = llama.tokenize(prompt, add_special=add_bos, parse_special=True)
        answers[case] = f"{digest(prompt, 8)} {digest(ids, 8)}"
    return answers


def main():
    from tests.oracles.llama_cpp import Llama

    result = {"strings": digest(strings(STRING_COUNT), 16), "tokenizers": {}, "templates": {}}
    with tempfile.TemporaryDirectory() as folder:
        for name in tokenizer_files.NAMES:
            with Llama(_gguf_file(name, Path(folder)), vocab_only=True) as llama:
                result["tokenizers"][name] = _tokenizer_answers(llama)
                for template, vocabulary in template_cases.TEMPLATES.items():
                    if vocabulary == name:
                        result["templates"][template] = _template_answers(template, llama)
    PATH.write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()
