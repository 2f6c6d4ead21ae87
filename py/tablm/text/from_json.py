"""Builds the tokenizer that a Hugging Face tokenizer.json describes.

That format chains arbitrary steps. The chains of the common models are recognised, and any
other is refused: a step ignored would give wrong ids without a word.
"""

import base64
import functools
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from tablm.errors import Error, FormatError, UnsupportedError, UsageError
from tablm.text.bpe import ByteLevelBpe, Prefix, SentencePieceBpe, rank_by_merges
from tablm.text.pre_tokenizers import DIGIT, GAPLESS, GPT2, PATTERNS, PUNCTUATION
from tablm.text.segmenter import Segmenter
from tablm.text.tokenizer import Frame, Tokenizer
from tablm.text.vocabulary import WHITE_SPACE, Kind, Vocabulary, end_tokens

Json = Mapping[str, Any]

MOST_PADDING = 2048  # unused embeddings. With more, the tokenizer is likely another model's

# Older files do not name the type of their model.
_KEYS_OF_MODELS = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_id": "Unigram"}

# The known chains, in the terms of `_describe`.
_BYTE_LEVEL_CHAINS = {tuple(f"Split {p}" for p in chain): name for name, chain in PATTERNS.items()}
_SENTENCEPIECE_CHAINS: dict[tuple[str, ...], Prefix] = {
    ("Replace spaces",): "none",
    ("Replace spaces", "Split at spaces"): "none",  # Gemma; there are none left to split at
    ("Prepend a space", "Replace spaces"): "all",
    ("Metaspace never",): "none",
    ("Metaspace always",): "all bare",
    ("Metaspace first",): "first bare",
}


def tokenizer_from_json(
    source: str | bytes | Json, *, size: int | None = None, visible: Collection[str] = ()
) -> Tokenizer:
    """Takes the file's text, its bytes (UTF-8, -16 or -32, with or without BOM) or its object.

    `size` is a model's count of embeddings, which may be rounded up or leave out the last added
    tokens. The special tokens in `visible` are decoded like text.
    """
    document = _parse(source)
    try:
        return _build(document, size, visible)
    except Error:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise FormatError(f"This tokenizer.json is damaged: {cause}. Download it again.") from error


def _parse(source: str | bytes | Json) -> Json:
    document: object = source
    if isinstance(source, str | bytes | bytearray):
        try:
            text = (
                source if isinstance(source, str) else source.decode(json.detect_encoding(source))
            )
            document = json.loads(text.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise FormatError(
                f"This is not a tokenizer.json: it starts with {source[:40]!r}, and is not "
                f"valid JSON ({error}). Download the file itself again."
            ) from None
    elif not isinstance(source, Mapping):
        raise UsageError(f"A tokenizer.json is text, bytes or a dict, not {type(source).__name__}.")
    if not isinstance(document, Mapping) or not isinstance(document.get("model"), Mapping):
        raise FormatError(
            'This JSON has no "model" object. Use tokenizer.json, '
            "not tokenizer_config.json or vocab.json."
        )
    return document


def _build(document: Json, size: int | None, visible: Collection[str]) -> Tokenizer:
    model = document["model"]
    if (version := document.get("version", "1.0")) not in ("1.0", "2.0"):
        raise _unsupported(f"format version {version}")
    untyped = (kind for key, kind in _KEYS_OF_MODELS.items() if key in model)
    if (kind := model.get("type") or next(untyped, "unknown")) not in _KEYS_OF_MODELS.values():
        raise _unsupported(f"a model of type {kind}")
    normalizers = [step["type"] for step in _steps(document.get("normalizer"))]
    added = [
        {**token, "special": False} if token["content"] in visible else token
        for token in document.get("added_tokens") or []
        if size is None or token["id"] < size
    ]
    ids = model["vocab"]
    if kind == "Unigram":
        ids = {token: id for id, (token, _) in enumerate(ids)}
    vocabulary = _vocabulary(ids, added, normalizers, size or 0)
    segmenter = {"BPE": _bpe, "WordPiece": _wordpiece, "Unigram": _unigram}[kind](
        document, vocabulary
    )
    stop_ids = [vocabulary.special[token] for token in end_tokens(vocabulary.special)]
    bos_id, frame = _frame(document.get("post_processor"), vocabulary)
    eos_id = stop_ids[0] if stop_ids else None
    return Tokenizer(
        vocabulary,
        segmenter,
        bos_id=bos_id,
        eos_id=eos_id,
        adds_bos=True,
        stop_ids=stop_ids,
        frame=frame,
    )


def _vocabulary(ids: Json, added: list[Json], normalizers: list[str], size: int) -> Vocabulary:
    by_id = {id: token for token, id in ids.items()}
    if len(by_id) != len(ids):
        raise ValueError("two tokens have the same id")
    by_id |= {token["id"]: token["content"] for token in added}
    if not all(type(id) is int and 0 <= id < 2 * len(by_id) for id in by_id):
        raise ValueError("a token id is not a whole number in the vocabulary's range")
    tokens = [by_id.get(id, "") for id in range(max(by_id) + 1)]
    if size - len(tokens) <= MOST_PADDING:
        tokens += [""] * (size - len(tokens))
    "".join(tokens).encode()  # refuses anything but well-formed text
    kinds = [Kind.NORMAL if token else Kind.UNUSED for token in tokens]
    for token in added:
        # It is looked for before the text is normalized, so that must make no difference.
        plain = token["content"].isascii() and set(normalizers) <= {"NFC", "Precompiled"}
        unchanged = not normalizers or (plain and (token["special"] or normalizers == ["NFC"]))
        for option in ("single_word", *([] if unchanged else ["normalized"])):
            if token.get(option):
                raise _unsupported(f"{option} on the added token {token['content']!r}")
        control = token["special"] or token.get("control")
        kinds[token["id"]] = Kind.CONTROL if control else Kind.USER_DEFINED
    matched_last = {token["content"] for token in added if token.get("normalized")}
    before, after = (
        {token["id"]: WHITE_SPACE for token in added if token.get(option)}
        for option in ("lstrip", "rstrip")
    )
    return Vocabulary(tokens, kinds, lambda token: token in matched_last, before, after)


def _check_merges(merges: list[str], ids: Json) -> None:
    for merge in merges:
        if merge.count(" ") == 1 and merge.replace(" ", "") in ids:
            continue
        raise ValueError(f"the merge {merge!r} does not make a token out of two")


def _text_steps(document: Json) -> list[Json]:
    stages = ("normalizer", "piece_normalizer", "pre_tokenizer")
    return [step for stage in stages for step in _steps(document.get(stage))]


def _wordpiece(document: Json, vocabulary: Vocabulary) -> Segmenter:
    from tablm.text.wordpiece import WordPiece

    model = document["model"]
    match steps := _text_steps(document):
        case [
            {"type": "BertNormalizer", "clean_text": True} as normalizer,
            {"type": "BertPreTokenizer"},
        ] if model["continuing_subword_prefix"] == "##":
            lowercase, strips = normalizer["lowercase"], normalizer.get("strip_accents")
            return WordPiece(
                vocabulary.mergeable,
                model["vocab"][model["unk_token"]],
                lowercase=lowercase,
                strip_accents=lowercase if strips is None else strips,
                splits_chinese=normalizer["handle_chinese_chars"],
                longest_word=int(model["max_input_chars_per_word"]),
            )
    raise _unsupported(f"WordPiece in another way than BERT ({json.dumps(steps):.300})")


def _unigram(document: Json, vocabulary: Vocabulary) -> Segmenter:
    from tablm.text import unigram

    model, (*steps, last) = document["model"], _text_steps(document)
    scheme = last.get("prepend_scheme", last.get("add_prefix_space") and "always")
    splits = last["type"] == "Metaspace" and last["replacement"] == "▁" and last.get("split", True)
    if model.get("byte_fallback") or not splits or scheme != "always":
        raise _unsupported(f"Unigram in another way than XLM-RoBERTa ({json.dumps(last):.300})")
    normalizers: list[unigram.Normalizer] = []
    for step in steps:
        match step:
            case {"type": "Precompiled", "precompiled_charsmap": table}:
                normalizers.append(unigram.CharacterMap(base64.b64decode(table)))
            case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " " | "▁" as one}:
                normalizers.append(functools.partial(re.compile(" {2,}").sub, one))
            case {"type": "Strip", "strip_left": False, "strip_right": True}:
                normalizers.append(lambda text: text.rstrip(WHITE_SPACE))
            case {"type": "WhitespaceSplit"}:
                normalizers.append(unigram.single_spaced)
            case _:
                raise _unsupported_step(step)
    scores = [float(score) for _, score in model["vocab"]]
    ids = {token: id for token, id in vocabulary.mergeable.items() if id < len(scores)}
    if (unknown := model["unk_id"]) not in range(len(scores)):
        raise ValueError("unk_id is no token's id")
    return unigram.Unigram(ids, scores, int(unknown), normalizers)


def _bpe(document: Json, vocabulary: Vocabulary) -> Segmenter:
    model, steps = document["model"], _text_steps(document)
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            raise _unsupported(f"the option {option}")
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]]
    _check_merges(merges, model["vocab"])
    if [step["type"] for step in steps[-2:]] == ["ByteLevel", "Digits"]:
        # Falcon 3 sets apart each byte that is spelled as a number. So none of them merges.
        _describe(steps.pop())  # refuses other kinds of Digits
        merges = [merge for merge in merges if not re.search("[0-9²³¹¼½¾]", merge)]
    ids, rank = vocabulary.mergeable, rank_by_merges(merges)
    chain = tuple(filter(None, map(_describe, steps)))
    whole_words = bool(model.get("ignore_merges"))
    if model.get("byte_level") or any(step["type"] == "ByteLevel" for step in steps):
        nfc = chain[:1] == ("NFC",)
        if name := _BYTE_LEVEL_CHAINS.get(chain[1:] if nfc else chain):
            return ByteLevelBpe(
                ids, rank, name, whole_words=whole_words, nfc=nfc, like_llama_cpp=False
            )
    elif prefix := _SENTENCEPIECE_CHAINS.get(chain):
        if whole_words or not model.get("byte_fallback"):
            raise _unsupported("ignore_merges, or no byte_fallback, in a SentencePiece model")
        return SentencePieceBpe(ids, rank, prefix)
    raise _unsupported(f"the steps [{', '.join(chain)}]")


def _describe(step: Json) -> str:
    """What a step does, in the same words for versions 1.0 and 2.0 of the format."""
    isolates = step.get("behavior", "Isolated") == "Isolated"
    match step:
        case {"invert": True, "behavior": "Removed", "pattern": pattern}:
            kept = _describe({"type": step["type"], "pattern": pattern})
            if kept.removeprefix("Split ") in GAPLESS:
                return kept
        case {"invert": True}:
            pass
        case {"type": "NFC"}:
            return "NFC"
        case {"type": "Digits", "individual_digits": True}:
            return f"Split {DIGIT}"
        case {"type": "Punctuation", "behavior": "Contiguous"}:
            return f"Split {PUNCTUATION}"
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return f"Split {GPT2}" if step.get("use_regex", True) else ""
        case {"type": "Split", "pattern": {"Regex": {"pattern": regex} | regex}} if isolates:
            return f"Split {regex}".replace("\r", r"\r").replace("\n", r"\n")
        case {"type": "Split", "pattern": {"String": " "}}:
            return "Split at spaces"
        case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
            return "Replace spaces"
        case {"type": "Prepend", "prepend": "▁"}:
            return "Prepend a space"
        case {"type": "Metaspace", "replacement": "▁", "split": False}:
            return f"Metaspace {step.get('prepend_scheme')}"
        case {"type": "Metaspace", "replacement": "▁", "whitespace_match": "only_space"}:
            return f"Metaspace {step.get('prepend')}"
    raise _unsupported_step(step)


def _frame(post_processor: Json | None, vocabulary: Vocabulary) -> tuple[int | None, Frame]:
    """The token that the post-processor puts before a text, and those that it puts elsewhere."""

    def runs(template: list[Json]) -> list[tuple[int, ...]]:
        """The tokens before, between and after the texts."""
        found: list[tuple[int, ...]] = [()]
        for item in template:
            match item:
                case {"SpecialToken": {"id": token}}:
                    found[-1] += (vocabulary.special[token],)
                case {"ids": [*ids]}:
                    found[-1] += tuple(vocabulary.special[vocabulary.tokens[id]] for id in ids)
                case _:
                    found.append(())
        return found

    for step in _steps(post_processor):
        match step:
            case {"type": "TemplateProcessing", "single": single}:
                (start, *_, end), pair = runs(single), step.get("pair") or [{}]
                between = runs(pair)[1] if len(pair) > 1 else ()
                last = pair[-1].get("SpecialToken") or pair[-1].get("Sequence") or pair[-1]
                return next(iter(start), None), Frame(end, between, int(last.get("type_id", 0)))
            case {"type": "BertProcessing", "cls": [start, _], "sep": [end, _]}:
                end = (vocabulary.special[end],)
                return vocabulary.special[start], Frame(end, end, second_segment=1)
            case {"type": "RobertaProcessing", "cls": [start, _], "sep": [end, _]}:
                end = (vocabulary.special[end],)
                return vocabulary.special[start], Frame(end, 2 * end)
            case {"type": "ByteLevel"}:  # it only adjusts offsets
                pass
            case _:
                raise _unsupported(f"the post-processor {step['type']}")
    return None, Frame()


def _steps(step: Json | None) -> list[Json]:
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    (children,) = (value for value in step.values() if isinstance(value, list))
    return [inner for child in children for inner in _steps(child)]


def _unsupported_step(step: Json) -> UnsupportedError:
    return _unsupported(f"the step {step['type']} ({json.dumps(step, ensure_ascii=False)[:300]})")


def _unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"This tokenizer.json uses {what}, which tablm lacks. It reads the tokenizers of "
        "GPT-2, gpt-oss, SmolLM, Llama, Qwen, Gemma, Granite, Phi, Mistral, LFM2, DeepSeek, BERT, "
        "ModernBERT, RoBERTa and XLM-RoBERTa."
    )
