"""Reading documents, cutting them into passages, and choosing what a model is shown."""

import asyncio
import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tablm
from tablm.app.document_prompt import Attached, choose_passages, choose_whole, room_for_documents
from tablm.formats import documents
from tablm.text.passages import split_passages
from tablm.training.data.origins import BytesSource
from tests.oracles.pdf_files import encrypted, pdf_of, scan

NOTES = "# Café\n\n    indented “code”\nThe naïve raven’s déjà vu costs 5 € a day, señor."
PDF = pdf_of([["Ravens eat berries.", "Café (open)"], ["The tide went out."]])


def read(data, name="notes.txt", progress=lambda *_: None):
    return asyncio.run(documents.read_document(BytesSource(data, name), progress))


def words(text):
    return len(text.split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(encoding, newline):
    text, pages, notes = read((NOTES + "\n").replace("\n", newline).encode(encoding))
    assert (text, pages) == (NOTES, 0)
    assert [note.endswith("save it as UTF-8.") for note in notes] == [True] * (encoding == "cp1252")


@pytest.mark.parametrize(
    ("data", "name"),
    [(PDF, "a.pdf"), (PDF, "download"), (b"\r\n" + PDF, "A.PDF"), (encrypted(PDF, ""), "a.pdf")],
    ids=["plain", "no ending", "stray bytes first", "locked against changes"],
)
def test_a_pdf_is_read_page_by_page(data, name):
    seen = []
    document = read(data, name, lambda *counts: seen.append(counts))
    assert document == ("Ravens eat berries.\nCafé (open)\fThe tide went out.", 2, [])
    assert seen == [(0, 2), (1, 2)]


def test_pages_without_text_are_counted():
    text, _, notes = read(pdf_of([[], ["Two"], []]), "a.pdf")
    assert text == "\fTwo\f"
    assert "a.pdf has no text on 2 of its 3 pages" in notes[0]


REFUSED = {
    "scan.pdf": (scan(), "is a scan"),
    "secret.pdf": (encrypted(PDF, "word"), "is encrypted"),
    "cut.pdf": (PDF[:300], "is damaged"),
    "page.pdf": (b"<html>Sign in</html>", "is no PDF"),
    "blank.pdf": (pdf_of([[]]), "has no text on any page"),
    "nothing.pdf": (b"", "is empty"),
    "blank.txt": (b"\xef\xbb\xbf \r\n", "is empty"),
    "a.out": (b"\x7fELF" + bytes(range(256)) * 4, "holds binary data.*Attach text, code, a PDF"),
    "a.docx": (b"PK\x03\x04....", "a zip archive"),
    "mixed.txt": ("é".encode() * 9 + b"\xe9 ", r"line 1\. Save all of it as UTF-8\.$"),
    "long.txt.gz": (gzip.compress(b"word " * 500_000), "is too long.*2,000,000 characters"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(name):
    data, cause = REFUSED[name]
    with pytest.raises(tablm.Error, match=f"^{name} .*{cause.removeprefix('is ')}"):
        read(data, name)


def test_a_pdf_has_limits_too(monkeypatch):
    monkeypatch.setattr(documents, "MOST_CHARACTERS", 40)
    with pytest.raises(tablm.UnsupportedError, match="is too long"):
        read(PDF)
    monkeypatch.setattr(documents, "LARGEST_PDF", len(PDF) - 1)
    with pytest.raises(tablm.UnsupportedError, match="is too large"):
        read(PDF)


def test_passages_end_at_the_best_joints():
    text = "One two.\n\nThree four five. Six\nseven eight. Nine ten.\fEleven\n\n\n  twelve"
    assert [text[start:end] for start, end in split_passages(text, words, 5)] == [
        "One two.\n\nThree four five.",
        "Six\nseven eight. Nine ten.",
        "Eleven\n\n\n  twelve",
    ]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab .\n\f。渡", max_size=300), st.integers(1, 40))
def test_passages_keep_all_the_text_in_order_and_within_the_limit(text, limit):
    passages = [text[start:end] for start, end in split_passages(text, len, limit)]
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert all(0 < len(each) <= limit and "\f" not in each for each in passages)


def test_the_shortest_documents_go_in_whole_and_leave_room_for_passages():
    # Each has three more words once it is quoted.
    long, short, middle = (Attached(str(count), "w " * count, 0) for count in (97, 7, 47))
    assert choose_whole([long, short, middle], 160, words) == ([short, middle, long], 0)
    assert choose_whole([long, short, middle], 159, words) == ([short, middle], 99)
    assert choose_whole([long, short, middle], 100, words) == ([short], 90)
    assert choose_whole([short, short], 10, words) == ([short], 0)
    assert choose_whole([short], room_for_documents(100, ["w " * 99], words), words) == ([], 0)


def test_the_best_passages_that_fit_come_in_the_order_of_the_documents():
    both = [Attached("a.txt", "one\ntwo\nthree", 0), Attached("b.pdf", "four\f\ffive", 3)]
    ranked = [(1, (6, 10)), (0, (4, 13)), (0, (0, 3))]
    assert choose_passages(both, ranked, 20, words) == [
        {"name": "a.txt", "place": "lines 2 to 3", "text": "two\nthree"},
        {"name": "b.pdf", "place": "page 3", "text": "five"},
    ]
    with pytest.raises(tablm.ContextFullError, match=r"even a passage of b\.pdf"):
        choose_passages(both, ranked, 5, words)
