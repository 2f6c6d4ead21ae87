"""Tokenize a large corpus once, into token shards that tablm.dataset reads by range.

    python scripts/make_shards.py OUT FILE... [--vocab-size 16384 | --tokenizer tokenizer.json]

The files are text, JSONL, JSON or CSV (gzip or not), or Parquet.
"""

import argparse
import array
import asyncio
import functools
import itertools
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tablm.errors import Error, FormatError, UsageError
from tablm.formats.parquet_rows import is_parquet, read_parquet
from tablm.formats.text_encodings import check_encoding
from tablm.formats.text_files import Passage, Reading, TextFile, passages_of_rows
from tablm.formats.token_shards import shard_header
from tablm.text import Tokenizer, tokenizer_from_json
from tablm.text.from_tabgpt import as_tokenizer_json
from tablm.training.data.corpus import id_type
from tablm.training.data.opening import check_vocab_size, learn_tokenizer
from tablm.training.data.pacing import Pacer
from tablm.training.data.passages import PassageEncoder
from tablm.training.data.text_corpus import FIRST_CHUNK_BYTES


class LocalFile:
    def __init__(self, path: Path) -> None:
        self._path, self.name, self.size = path, path.name, path.stat().st_size

    async def read(self, offset: int, length: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(offset)
            return file.read(length)


def read_passages(paths: list[Path], field: str, encoding: str | None) -> Iterator[Passage]:
    warn = functools.cache(lambda warning: print(f"make_shards: {warning}", file=sys.stderr))
    with asyncio.Runner() as runner:
        for path in paths:
            if runner.run(is_parquet(local := LocalFile(path))):  # by its path, at any size
                rows = runner.run(read_parquet(path, path.name, only=field))
                yield from passages_of_rows(rows, path.name, field)
                continue
            file = TextFile(local, Reading(field), encoding, warn)
            while not file.ended:
                yield from runner.run(file.read())


def read_tokenizer(path: Path) -> tuple[Tokenizer, str]:
    data = path.read_bytes()
    try:
        text = as_tokenizer_json(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        raise FormatError(f"{path} is no tokenizer.json: it is not Unicode text.") from None
    return tokenizer_from_json(text), text


def take_sample(passages: Iterator[Passage], size: int) -> list[Passage]:
    sample = []
    for passage in passages:
        sample.append(passage)
        if (size := size - len(passage.text.encode())) <= 0:
            break
    if not sample:
        raise FormatError("There is no text in these files.")
    return sample


def cut_into_shards(
    passages: Iterable[Passage], tokenizer: Tokenizer, shard_tokens: int, max_tokens: int
) -> Iterator["array.array[int]"]:
    encoder, ids = PassageEncoder(tokenizer), array.array(id_type(tokenizer.vocab_size))
    for number, passage in enumerate(passages):
        ids.fromlist(encoder.encode(passage, first=number == 0))
        while len(ids) >= (count := min(shard_tokens, max_tokens)):
            yield ids[:count]
            del ids[:count]
            if (max_tokens := max_tokens - count) == 0:
                return
    if ids:
        yield ids


def write_shard(path: Path, ids: "array.array[int]") -> None:
    unfinished = path.with_suffix(".part")
    with unfinished.open("wb") as file:
        file.write(shard_header(len(ids), ids.itemsize))
        file.write(np.asarray(ids, f"<u{ids.itemsize}").data)
    unfinished.replace(path)


def make_shards(options: argparse.Namespace) -> None:
    out: Path = options.out
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} is not an empty folder. Name a new one, then the files to read.")
    if missing := [path for path in options.files if not path.exists()]:
        raise UsageError(f"There is no file {missing[0]}.")

    check_encoding(options.encoding)
    passages = read_passages(options.files, options.field, options.encoding)
    sample = take_sample(passages, options.sample_bytes)
    if options.tokenizer:
        tokenizer, text = read_tokenizer(options.tokenizer)
    else:
        texts, size = [passage.text for passage in sample], check_vocab_size(options.vocab_size)
        tokenizer, text = asyncio.run(learn_tokenizer(texts, size, Pacer()))
    out.mkdir(parents=True, exist_ok=True)
    (out / "tokenizer.json").write_bytes(text.encode())
    print(f"{out / 'tokenizer.json'}: a vocabulary of {tokenizer.vocab_size:,}", flush=True)

    passages = itertools.chain(sample, passages)
    shards = cut_into_shards(passages, tokenizer, options.shard_tokens, options.max_tokens)
    for number, ids in enumerate(shards):
        path = out / f"shard_{number:05}.bin"
        write_shard(path, ids)
        print(f"{path}: {len(ids):,} tokens", flush=True)


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("out", type=Path, help="a new folder, for tokenizer.json and shard_NNNNN.bin")
    add("files", type=Path, nargs="+")
    add("--field", default="text", help="the field of a row that holds its text (default: text)")
    add("--encoding", help="of the files, such as cp1250 (default: detected for each)")
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--vocab-size", type=int, default=16_384, help="of a new BPE (default: 16384)")
    choice("--tokenizer", type=Path, help="a tokenizer.json, or TabGPT's, to use instead")
    add("--sample-bytes", type=positive, default=FIRST_CHUNK_BYTES, help="text to train it on")
    add("--shard-tokens", type=positive, default=100_000_000, help="tokens in each shard")
    add("--max-tokens", type=positive, default=sys.maxsize, help="stop after this many")
    try:
        make_shards(parser.parse_args(arguments))
    except (Error, OSError) as error:
        sys.exit(f"make_shards: {error}")


if __name__ == "__main__":
    main()
