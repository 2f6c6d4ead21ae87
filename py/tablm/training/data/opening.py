"""`tablm.dataset`, and `reopen` for a run that is resumed."""

import gc
import hashlib
from collections.abc import Iterable
from typing import Any

from tablm.arguments import StageProgress, check_progress
from tablm.browser import JsValue
from tablm.errors import FormatError, SourceError, UnsupportedError, UsageError, check_range
from tablm.formats.text_encodings import check_encoding
from tablm.formats.text_files import Reading
from tablm.formats.token_shards import HEADER_BYTES, Shard, parse_shard
from tablm.loading.tokenizer import read_tokenizer_json
from tablm.storage.sources import BlobSource, Source
from tablm.tasks import together
from tablm.text import Tokenizer, tokenizer_from_json
from tablm.text.train_bpe import LARGEST_VOCABULARY, SMALLEST_VOCABULARY, train_bpe
from tablm.training.data import text_corpus
from tablm.training.data.batches import DESCRIPTION_VERSION, Dataset
from tablm.training.data.chunks import Chunks
from tablm.training.data.corpus import Corpus, Notes
from tablm.training.data.origins import DEFAULT_CORPUS, Origin, as_list, open_origin, pasted
from tablm.training.data.pacing import Pacer
from tablm.training.data.passages import PassageReader
from tablm.training.data.shard_corpus import ShardCorpus

DEFAULT_VOCAB_SIZE = 4096


async def dataset(
    source: object = None,
    *,
    text: str | None = None,
    vocab_size: int | None = None,
    tokenizer: object = None,
    field: str = "text",
    encoding: str | None = None,
    progress: StageProgress | None = None,
) -> Dataset:
    """Open a corpus to train on. It returns after the first 5 MB; the rest is read as needed.

    source      a URL, a File, a list of those, or "moby-dick" (the default): text, JSONL, JSON,
                CSV, Parquet or token shards
    text        the corpus itself, in place of `source`
    vocab_size  of the byte-level BPE that is trained; 4,096 by default, and 257 is plain bytes
    tokenizer   a tokenizer.json to use instead: its URL, File or text. Shards need one
    field       which field of a row holds the document
    encoding    of the files, such as "cp1250"; by default it is detected for each
    progress    is called with a stage ("reading", "training the tokenizer" or "tokenizing"), the
                work done, and its total
    """
    if source is not None and text is not None:
        raise UsageError("Give either a source or text=, not both.")
    if not isinstance(field, str):
        raise UsageError(f"field must be the name of a JSON field, not {field!r:.40}.")
    check_encoding(encoding)
    check_progress(progress, "stage", "done", "total")
    if vocab_size is not None:
        vocab_size = check_vocab_size(vocab_size)
    given = None if tokenizer is None else await read_tokenizer(tokenizer)
    if given and vocab_size not in (None, given[0].vocab_size):
        raise UsageError(
            f"The tokenizer has {given[0].vocab_size:,} tokens, not {vocab_size:,}. "
            "Leave out vocab_size."
        )
    if text is not None:
        origins = [pasted(text)]
    else:
        sources = as_list(DEFAULT_CORPUS if source is None else source)
        origins = await together(*map(open_origin, sources))
    for origin in origins:
        origin.encoding = origin.encoding or encoding
    reader = PassageReader(origins, Reading(field))
    return await _open(reader, given or vocab_size or DEFAULT_VOCAB_SIZE, Notes(), progress)


async def reopen(
    description: dict[str, Any],
    blobs: Iterable[JsValue],
    tokenizer_json: str,
    *,
    progress: StageProgress | None = None,
) -> Dataset:
    """The dataset that gave this `describe()` and `tokenizer_json`, with the same batches."""
    try:
        if (version := description["version"]) not in (1, DESCRIPTION_VERSION):
            raise UnsupportedError(
                f"This run's data is described in format {version}, and this tablm reads formats "
                f"1 to {DESCRIPTION_VERSION}. Use the tablm that saved it."
            )
        files = [(file["name"], file["url"]) for file in description["files"]]
        encodings = [file.get("encoding") for file in description["files"]]
        for encoding in encodings:
            check_encoding(encoding)
        field, fingerprint = description["field"], description["fingerprint"]
        notes = Notes(**description["notes"])
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"The description of this run's data is damaged ({error!r}). Give the data again."
        ) from None
    stored = list(blobs)  # there are more if the run has since been given the same data by URL
    if len(stored) < len(names := [name for name, url in files if url is None]):
        raise SourceError(f"The stored copy of {', '.join(names)} is missing. Give the data again.")

    origins = []
    for name, url in files:
        if url is None:
            blob = stored.pop(0)
            origins.append(Origin(name, BlobSource(blob, name), picked=blob))
        else:
            origins.append(await open_origin(url))
    for origin, encoding in zip(origins, encodings, strict=True):
        origin.encoding = encoding
    tokenizer = tokenizer_from_json(tokenizer_json)
    reader = PassageReader(origins, Reading(field, as_version_1=version == 1))
    data = await _open(reader, (tokenizer, tokenizer_json), notes, progress)
    if data.fingerprint != fingerprint:
        raise SourceError(
            f"{data.name} or its tokenizer has changed since this run was saved. "
            "Put it back as it was, or start a new run."
        )
    return data


def check_vocab_size(vocab_size: int) -> int:
    check_range("vocab_size", vocab_size, SMALLEST_VOCABULARY, LARGEST_VOCABULARY, whole=True)
    return int(vocab_size)


async def read_tokenizer(source: object) -> tuple[Tokenizer, str]:
    """A tokenizer, and the text of its tokenizer.json."""
    text = await read_tokenizer_json(source)
    return tokenizer_from_json(text), text


async def learn_tokenizer(texts: list[str], vocab_size: int, pacer: Pacer) -> tuple[Tokenizer, str]:
    stage = "training the tokenizer"
    text = await train_bpe(texts, vocab_size, lambda done: pacer.pause(stage, done, vocab_size))
    pacer.finish(stage, vocab_size)
    return tokenizer_from_json(text), text


async def _open(
    reader: PassageReader,
    tokenizer_or_size: tuple[Tokenizer, str] | int,
    notes: Notes,
    progress: StageProgress | None,
) -> Dataset:
    gc.collect()  # earlier corpora, for the reason that `tablm.load` gives
    files, pacer = reader.files, Pacer(progress)
    corpus: Corpus
    if shards := await _as_shards(files):
        if isinstance(tokenizer_or_size, int):
            raise UsageError(
                f"{files[0].name} is a token shard. Pass the tokenizer.json that it was made "
                "with: tokenizer=..."
            )
        tokenizer, tokenizer_json = tokenizer_or_size
        corpus = ShardCorpus(shards, tokenizer.vocab_size)
    else:
        texts = await reader.look_ahead(text_corpus.FIRST_CHUNK_BYTES, pacer)
        if isinstance(tokenizer_or_size, int):
            tokenizer_or_size = await learn_tokenizer(texts, tokenizer_or_size, pacer)
        tokenizer, tokenizer_json = tokenizer_or_size
        corpus = text_corpus.TextCorpus(reader, tokenizer, notes)

    first = await corpus.read(0, pacer)
    evidence = (tokenizer_json.encode(), first.tobytes(), await corpus.identity())
    fingerprint = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in evidence))
    chunks = Chunks(corpus, first)
    return Dataset(reader, chunks, tokenizer, tokenizer_json, fingerprint.hexdigest()[:32])


async def _as_shards(files: list[Source]) -> list[tuple[Source, Shard]]:
    """All of the files with their layouts, or none if they are text."""
    starts = await together(*(file.read(0, min(HEADER_BYTES, file.size)) for file in files))
    layouts = [
        (file, parse_shard(start, file.size, file.name))
        for file, start in zip(files, starts, strict=True)
    ]
    shards = [(file, shard) for file, shard in layouts if shard]
    if shards and (texts := [file for file, shard in layouts if not shard]):
        raise UsageError(
            f"{shards[0][0].name} is a token shard, but {texts[0].name} is not. Give only shards "
            "or only text. A tokenizer.json goes in tokenizer=."
        )
    return shards
