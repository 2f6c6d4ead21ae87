"""Builds the tokenizer that a GGUF file describes, as llama.cpp would."""

import functools
import string
from collections.abc import Collection, Mapping
from typing import Any

from tablm.errors import FormatError, UnsupportedError
from tablm.text import channels
from tablm.text.bpe import ByteLevelBpe, SentencePieceBpe, rank_by_merges, rank_by_scores
from tablm.text.pre_tokenizers import PATTERNS
from tablm.text.segmenter import SPACE, Segmenter
from tablm.text.tokenizer import Frame, Tokenizer
from tablm.text.vocabulary import CHANNEL_ENDS, Kind, Vocabulary, end_tokens

_PREFIX = "tokenizer.ggml."
_MODELS = ("bert", "gemma4", "gpt2", "llama", "t5")
_ENCODERS = ("bert", "modern-bert")  # whose texts always stand between two tokens
_LIKE_LLAMA3 = ("llama-bpe", "llama3", "llama-v3", "lfm2")
_WITH_BOS = (*_LIKE_LLAMA3, "falcon3", "tekken", "pixtral")  # unless the file says otherwise
_WHOLE_WORDS = (*_WITH_BOS, "minicpm5")
_PRE_TOKENIZERS = {  # each name, and whose patterns it has
    **{name: name for name in PATTERNS},
    **dict.fromkeys((*_LIKE_LLAMA3, "smaug-bpe", "dbrx"), "llama-bpe"),
    **dict.fromkeys(("modern-bert", "roberta-bpe"), "gpt-2"),
    **dict.fromkeys(("refact", "starcoder"), "smollm"),
    "deepseek-r1-qwen": "qwen2",
    "pixtral": "tekken",
}
# Where a file names none.
_USUAL_IDS = {"llama": {"bos": 1, "eos": 2}, "bert": {"bos": 101, "seperator": 102, "unknown": 100}}


def tokenizer_from_gguf(metadata: Mapping[str, Any], *, visible: Collection[str] = ()) -> Tokenizer:
    """The control tokens in `visible` are decoded like text."""
    keys = {key.removeprefix(_PREFIX): v for key, v in metadata.items() if key.startswith(_PREFIX)}
    model = keys.get("model")
    if model is None:
        raise FormatError(
            f"This GGUF file has no tokenizer ({_PREFIX}model is missing). "
            "Use the model's main file, or the first part of a split one."
        )
    if model not in _MODELS:
        raise UnsupportedError(f"tablm lacks the tokenizer {model!r}. It has {', '.join(_MODELS)}.")

    tokens = _array(keys, "tokens", str)
    kinds = _token_kinds(keys, len(tokens))
    if model == "bert":
        tokens = list(map(_as_wordpiece, tokens, kinds))
    stop_ids = {tokens.index(token) for token in end_tokens(tokens)}
    if "</s>" in tokens:  # where it does not end generation, it is an HTML tag
        kinds[tokens.index("</s>")] = Kind.NORMAL
    for id in map(tokens.index, set(visible).intersection(tokens)):
        kinds[id] = Kind.USER_DEFINED if kinds[id] == Kind.CONTROL else kinds[id]
    if CHANNEL_ENDS[0] in (tokens[id] for id in stop_ids):  # a reply must show its channels
        for token in set(channels.MARKERS).intersection(tokens):
            kinds[tokens.index(token)] = Kind.USER_DEFINED
    for id in stop_ids:
        kinds[id] = Kind.CONTROL
    name = str(metadata.get("general.name")).lower()
    is_phi3 = model == "llama" and ("phi-3" in name or "phi3" in name)  # no key says so
    strips = _phi3_strips(tokens, kinds) if is_phi3 else None
    vocabulary = Vocabulary(tokens, kinds, lambda token: -len(token.encode()), strips_after=strips)

    token_id = functools.partial(_token_id, keys)
    eos_id = token_id("eos")
    named_ends = [eos_id, *map(token_id, ("eot", "eom", "fim_pad", "fim_rep", "fim_sep"))]
    usually_adds_bos = model == "llama" or (model == "gpt2" and keys.get("pre") in _WITH_BOS)
    # Some Gemma 4 files wrongly say that they want no BOS, and so do some of BERT's kind.
    needs_bos = model == "gemma4" or metadata.get("general.architecture") in _ENCODERS
    return Tokenizer(
        vocabulary,
        _segmenter(keys, vocabulary),
        bos_id=token_id("bos"),
        eos_id=eos_id,
        adds_bos=needs_bos or bool(keys.get("add_bos_token", usually_adds_bos)),
        stop_ids=stop_ids.union(id for id in named_ends if id is not None),
        frame=_frame(metadata, keys, vocabulary),
    )


def _phi3_strips(tokens: list[str], kinds: list[int]) -> dict[int, str]:
    special = (id for id, kind in enumerate(kinds) if kind in (Kind.CONTROL, Kind.USER_DEFINED))
    return {id: string.whitespace for id in special if tokens[id] not in ("<s>", "<|endoftext|>")}


def _token_id(keys: Mapping[str, Any], role: str) -> int | None:
    options = keys.get(f"{role}_token_id"), _USUAL_IDS.get(keys["model"], {}).get(role)
    # Converters write -1 for "none".
    return next(
        (id for id in options if isinstance(id, int) and 0 <= id < len(keys["tokens"])), None
    )


def _as_wordpiece(token: str, kind: int) -> str:
    """GGUF marks the pieces that start a word, and BERT those that go on with one."""
    if token.startswith(SPACE) and token != SPACE:
        return token[1:]
    return f"##{token}" if kind == Kind.NORMAL else token


def _frame(metadata: Mapping[str, Any], keys: Mapping[str, Any], vocabulary: Vocabulary) -> Frame:
    architecture, is_bert = metadata.get("general.architecture"), keys["model"] == "bert"
    end = _token_id(keys, "seperator" if is_bert else "eos")  # GGUF's spelling
    if metadata.get("qwen3.pooling_type") == 3:  # not all files of this embedder say so
        end = vocabulary.special.get("<|endoftext|>", end)
    elif architecture not in _ENCODERS and not keys.get("add_eos_token"):
        end = None
    ends, is_roberta = () if end is None else (end,), architecture == "bert" and not is_bert
    return Frame(ends, 2 * ends if is_roberta else ends, second_segment=int(is_bert))


def _segmenter(keys: Mapping[str, Any], vocabulary: Vocabulary) -> Segmenter:
    if keys["model"] not in ("bert", "t5"):
        return _bpe(keys, vocabulary)
    from tablm.text import unigram, wordpiece

    if (unknown := _token_id(keys, "unknown")) is None:
        raise FormatError(f"This GGUF file is damaged: {_PREFIX}unknown_token_id is missing.")
    if keys["model"] == "bert":
        lowercase = bool(keys.get("normalizer.lowercase", True))
        strips = bool(keys.get("normalizer.strip_accents", lowercase))
        return wordpiece.WordPiece(
            vocabulary.mergeable, unknown, lowercase=lowercase, strip_accents=strips
        )
    if not keys.get("add_space_prefix"):
        raise UnsupportedError("tablm lacks Unigram tokenizers that put no space before a text.")
    normalizers: list[unigram.Normalizer] = []
    if "precompiled_charsmap" in keys:
        table = bytes(byte & 255 for byte in _array(keys, "precompiled_charsmap", int))
        normalizers.append(unigram.CharacterMap(table))
    if keys.get("remove_extra_whitespaces"):
        normalizers.append(unigram.single_spaced)
    scores = _array(keys, "scores", float | int, len(vocabulary.tokens))
    used = {t: id for t, id in vocabulary.mergeable.items() if vocabulary.kinds[id] != Kind.UNUSED}
    return unigram.Unigram(used, scores, unknown, normalizers)


def _bpe(keys: Mapping[str, Any], vocabulary: Vocabulary) -> Segmenter:
    ids, count = vocabulary.mergeable, len(vocabulary.tokens)
    if keys["model"] == "llama":
        scores = _array(keys, "scores", float | int, count) if "scores" in keys else [0] * count
        prefixed = keys.get("add_space_prefix", True)
        return SentencePieceBpe(ids, rank_by_scores(ids, scores), "all" if prefixed else "none")
    rank = rank_by_merges(_array(keys, "merges", str))
    if keys["model"] == "gemma4":
        return SentencePieceBpe(ids, rank, "none", newline_runs=True)
    name = str(keys.get("pre", "default"))
    if not (patterns := _PRE_TOKENIZERS.get(name)):
        advice = " Convert the model again with a recent llama.cpp." if name == "default" else ""
        known = ", ".join(sorted(_PRE_TOKENIZERS))
        raise UnsupportedError(f"tablm lacks the pre-tokenizer {name!r}. It has {known}.{advice}")
    whole_words, nfc = name in _WHOLE_WORDS, name == "modern-bert"
    return ByteLevelBpe(ids, rank, patterns, whole_words=whole_words, nfc=nfc, like_llama_cpp=True)


def _token_kinds(keys: Mapping[str, Any], count: int) -> list[int]:
    if "token_type" not in keys:
        return [Kind.NORMAL] * count
    kinds = _array(keys, "token_type", int, count)
    if not set(kinds) <= {0, *Kind}:
        raise FormatError(f"This GGUF file is damaged: {_PREFIX}token_type has unknown types.")
    return kinds.copy()


def _array(keys: Mapping[str, Any], key: str, item: Any, count: int | None = None) -> list[Any]:
    """GGUF arrays hold one type, so the first item speaks for all."""
    array = keys.get(key)
    if not isinstance(array, list) or not all(isinstance(value, item) for value in array[:1]):
        problem = "is missing or has the wrong type"
    elif count is not None and len(array) != count:
        problem = f"has {len(array):,} entries for {count:,} tokens"
    else:
        return array
    raise FormatError(f"This GGUF file is damaged: {_PREFIX}{key} {problem}. Convert it again.")
