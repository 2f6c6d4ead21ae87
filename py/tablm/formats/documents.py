"""The text of a file that is given to a model to read: plain text of any kind, or a PDF."""

import io
import logging
import re
import unicodedata
from typing import Any, NamedTuple

from tablm import packages
from tablm.arguments import Progress
from tablm.browser import next_turn
from tablm.errors import Error, FormatError, UnsupportedError
from tablm.formats.text_encodings import BLANK, Advice, File, TextReader

MOST_CHARACTERS = 2_000_000
LARGEST_PDF = 100_000_000  # bytes, all of which enter Python's heap
PAGE_BREAK = "\f"

_ADVICE = Advice(binary="Attach text, code, a PDF or a picture.", encoding=None)


class Document(NamedTuple):
    text: str
    pages: int  # of a PDF, whose text has a PAGE_BREAK between them; else 0
    notes: list[str]  # what the user should know of how it was read


async def read_document(file: File, progress: Progress) -> Document:
    """`progress` is called with a PDF's pages that are read, and its pages in all."""
    start = await file.read(0, min(5, file.size))
    if start == b"%PDF-" or (start and file.name.lower().endswith(".pdf")):
        return await _read_pdf(file, progress)
    text, notes = "", list[str]()
    reader = TextReader(file, None, notes.append, advice=_ADVICE)
    while not reader.ended:
        text += await reader.read()
        _check_length(len(text), file.name)
    if not text.strip(BLANK):
        raise FormatError(f"{file.name} is empty.")
    return Document(text.replace("\ufeff", "").rstrip(BLANK), 0, notes)


async def _read_pdf(file: File, progress: Progress) -> Document:
    if file.size > LARGEST_PDF:
        raise UnsupportedError(
            f"{file.name} is too large: it has {file.size / 1e6:,.0f} MB, and a PDF may have "
            f"{LARGEST_PDF / 1e6:,.0f} MB. Save the pages that matter as a file of their own."
        )
    pypdf = await packages.require("pypdf", f"reads PDFs such as {file.name}")
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # or it prints each flaw that it mends
    texts, length = list[str](), 0
    try:
        pages = pypdf.PdfReader(io.BytesIO(await file.read(0, file.size))).pages
        for page in pages:
            progress(len(texts), len(pages))
            await next_turn()
            texts.append(_text_of(page))
            _check_length(length := length + len(texts[-1]), file.name)
        is_scan = not length and any(page.images for page in pages)
    except Error:
        raise
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise UnsupportedError(
            f"{file.name} is encrypted. Open it, print it to a new PDF, and attach that."
        ) from None
    except Exception as error:  # on a damaged file, pypdf raises errors of many classes
        raise FormatError(
            f"{file.name} is damaged, or is no PDF ({error!s:.80}). Get it again."
        ) from None
    if is_scan:
        raise UnsupportedError(
            f"{file.name} is a scan: its pages are pictures, with no text. Run text recognition "
            "(OCR) on it, or show its pages as pictures to a model that sees."
        )
    if not length:
        raise FormatError(f"{file.name} has no text on any page. It is blank, drawn or damaged.")
    lacking = f"{file.name} has no text on {texts.count(''):,} of its {len(texts):,} pages."
    notes = [f"{lacking} Scanned pages and pictures are not read."] if "" in texts else []
    return Document(PAGE_BREAK.join(texts), len(texts), notes)


def _text_of(page: Any) -> str:
    # A font's table may map a glyph to half a character, and to a ligature such as "fi".
    text: str = page.extract_text().encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = re.sub("[\ufb00-\ufb06]", lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return text.replace(PAGE_BREAK, "\n").replace("\0", "\ufffd").strip()


def _check_length(characters: int, name: str) -> None:
    if characters > MOST_CHARACTERS:
        raise UnsupportedError(
            f"{name} is too long: a document may have {MOST_CHARACTERS:,} characters. "
            "Attach the part that matters."
        )
