"""Files of rows, as other programs write them, and a way to read them without a browser."""

import csv
import io
import json
import types

import pyarrow.parquet

from tablm.training.data.origins import BytesSource
from tablm.training.lora import lessons
from tests.host.scripted import run

CODE_PAGES = {
    "cp1250": "Zażółć gęślą jaźń, proszę",
    "cp1251": "Съешь же ещё этих булок.",
    "cp1252": "Blåbær på brød — “så godt”, sa hun.",
    "cp1253": "Καλημέρα, τι κάνεις σήμερα;",
    "mac-roman": "Le café est très chaud à Noël",
    "gb18030": "你好，今天天气怎么样",
    "big5": "你好，今天天氣怎麼樣",
    "cp932": "猫が好きです、とても。",
    "cp949": "안녕하세요, 반갑습니다",
}


def as_csv(rows, separator=",", start="", cell=json.dumps):
    writer = csv.DictWriter(text := io.StringIO(start), rows[0], delimiter=separator)
    text.seek(len(start))
    writer.writeheader()
    for row in rows:
        writer.writerow({k: v if isinstance(v, str) else cell(v) for k, v in row.items()})
    return text.getvalue()


def as_parquet(rows, **options):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO(), **options)
    return file.getvalue()


def model_with(tokenizer, template=None):
    """All that preparing examples needs of a model."""
    return types.SimpleNamespace(tokenizer=tokenizer, chat_template=template)


def prepared(model, source, columns=None, encoding=None, method="sft"):
    """As `tablm.examples`, of a list or of a file's bytes."""
    if isinstance(source, bytes):
        table = run(lessons.read_table(BytesSource(source, "data"), columns, encoding, method))
    else:
        table = lessons._as_table(source)
    return run(lessons.prepare(model, table, columns, method))


def learned(examples, index=0):
    return [text for text, is_learned in examples.preview(index) if is_learned]
