"""The bytes of a text file, however it was saved, to text. A file is read a block at a time."""

import codecs
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from tablm import packages
from tablm.errors import FormatError, UsageError
from tablm.formats.gunzip import GZIP_MAGIC, Gunzip

Warn = Callable[[str], None]

READ_BYTES = 1 << 20
BLANK = " \t\n\ufeff\x1a"  # with a BOM, which joining files leaves inside, and DOS's end mark
_BLOCK = 1 << 16  # the text does not depend on the size of a read, as it is decoded in these
_SAMPLE = 4 * _BLOCK

UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_LATIN = ("cp1250", "cp1252", "cp1254", "cp1257", "mac-roman")
# chardet is right more often on a short file if it has only the usual ones to choose from.
COMMON = (
    *UNICODE, *_LATIN, "cp1251", "koi8-r", "cp1253", "cp1255", "cp1256", "cp874",
    "gb18030", "big5", "cp932", "euc-jp", "cp949",
)  # fmt: skip

_SAVE_AS_TEXT = "Save or export it as plain text."
_UNPACK = "Unpack it. Of compressed files, only those packed once with gzip are read."
_OTHER_FORMATS = {
    rb"%PDF-\d": f"a PDF. {_SAVE_AS_TEXT}",
    rb"\{\\rtf1": f"an RTF document. {_SAVE_AS_TEXT}",
    rb"PK\x03\x04": (
        "a zip archive (as .xlsx, .docx and .epub are). Unpack it, or save it as CSV or plain text."
    ),
    rb"\xd0\xcf\x11\xe0": "an Office document. Save it as CSV or plain text.",
    rb"PAR1\x15": "a Parquet file inside gzip. Unpack it.",
    rb"GGUF.\0": "a model. Give a file of text.",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|7z\xbc\xaf|\x1f\x8b|.{257}ustar[ \0]": (
        f"an archive. {_UNPACK}"
    ),
    rb"version https://git-lfs": "a Git LFS pointer. Download the file that it stands for.",
}
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")  # all but those that text has a use for
_UTF8_LATIN = re.compile(rb"\xc3[\xa1-\xbf]|\xe2\x80[\x90-\xa6]")  # accents, dashes and quotes


class File(Protocol):
    name: str
    size: int

    async def read(self, offset: int, length: int) -> bytes: ...


class Advice(NamedTuple):
    """What the user can do, where the file was given."""

    binary: str
    encoding: str | None  # the option that names one


FOR_DATA = Advice(
    "Give text, JSONL, CSV or Parquet. The name of a token shard must end in .bin.", "encoding"
)


def check_encoding(encoding: object) -> None:
    try:
        if encoding is not None:
            "a".encode(encoding)  # type: ignore[arg-type]
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f'encoding must be a name that Python knows, such as "cp1250", not {encoding!r:.40}.'
        ) from None


class TextReader:
    """Reads gzip or not. Every line ending becomes LF.

    Without an `encoding`, the first bytes that are not ASCII choose one of `candidates`.
    A read that fails or is cancelled loses nothing: the next call asks for the same bytes.
    """

    def __init__(
        self,
        file: File,
        encoding: str | None,
        warn: Warn,
        candidates: Sequence[str] = COMMON,
        advice: Advice = FOR_DATA,
    ) -> None:
        self.encoding = encoding
        self.bytes_read = 0  # after unpacking
        self.ended = False
        self._file, self._name, self._warn = file, file.name, warn
        self._given, self._candidates = bool(encoding), candidates
        self._give_text, option = advice
        self._name_it = option and f"name its encoding with the option `{option}`"
        self._recode = "Save all of it as UTF-8" + (f", or {self._name_it}." if option else ".")
        self._offset = 0
        self._gunzip: Gunzip | None = None
        self._parts: Iterator[bytes] = iter(())
        self._waiting = bytearray()
        self._decoder: codecs.IncrementalDecoder | None = None
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._line = 1

    async def read(self) -> str:
        """The next block's text. After the last, `ended` is true."""
        await self._fill(_BLOCK)
        block = bytes(self._waiting[:_BLOCK])
        if not self.bytes_read:
            for start, what in _OTHER_FORMATS.items():
                if re.match(start, block, re.DOTALL):
                    raise FormatError(f"{self._name} is not text but {what}")
        if detecting := not self.encoding and (b"\0" in block or not block.isascii()):
            self.encoding = await self._detect()
        final = len(self._waiting) <= _BLOCK
        text = self._newlines.decode(self._decode(block, final), final)
        self._refuse_binary(text)
        # Token ids pass for UTF-16 without a BOM, but for the gaps in Unicode that they fall into.
        guessed = text if detecting and self.encoding in ("utf-16-le", "utf-16-be") else ""
        if sum(unicodedata.category(each) == "Cn" for each in guessed) > 2 + len(text) // 200:
            raise FormatError(f"{self._name} holds binary data, not text. {self._give_text}")
        if self.encoding and not codecs.lookup(self.encoding).name.startswith("utf"):
            self._check_code_page(block, self.encoding, detecting)
        del self._waiting[:_BLOCK]
        self._line += text.count("\n")
        self.bytes_read += len(block)
        self.ended = final
        return text

    async def _fill(self, size: int) -> None:
        """Until more than `size` bytes wait, or all that are left."""
        while len(self._waiting) <= size:
            if (part := next(self._parts, None)) is not None:
                self._waiting += part
                continue
            if not (left := self._file.size - self._offset):
                return
            data = await self._file.read(self._offset, min(READ_BYTES, left))
            if not self._offset and data.startswith(GZIP_MAGIC):
                self._gunzip = Gunzip(self._name)
            self._offset += len(data)
            last = self._offset == self._file.size
            self._parts = self._gunzip.feed(data, last) if self._gunzip else iter([data])

    async def _detect(self) -> str:
        await self._fill(_SAMPLE)
        sample = bytes(self._waiting[:_SAMPLE])
        # This spares most files the library. It also makes damaged UTF-8 an error.
        if b"\0" not in sample and _is_mostly_utf8(sample):
            return "utf-8"
        chardet = await packages.require("chardet", f"tells the encoding of {self._name}")
        found = chardet.detect(
            sample,
            max_bytes=_SAMPLE - 1,  # so that it allows for a character that is cut in two
            include_encodings=self._candidates,
            compat_names=False,
        )
        return str(found["encoding"] or "utf-8")  # it names none for binary data

    def _decode(self, block: bytes, final: bool) -> str:
        if not (encoding := self.encoding):
            return block.decode("ascii")
        self._decoder = self._decoder or codecs.getincrementaldecoder(encoding)()
        try:
            return self._decoder.decode(block, final)
        except UnicodeDecodeError as error:
            self._refuse_binary(error.object.decode(encoding, "replace"))
            line = self._line + error.object[: error.start].decode(encoding, "replace").count("\n")
            cause = f"see the byte 0x{error.object[error.start]:02X} on line {line:,}"
        except UnicodeError as error:
            cause = str(error)
        raise FormatError(f"{self._name} is not {encoding} throughout: {cause}. {self._recode}")

    def _check_code_page(self, block: bytes, encoding: str, detected_now: bool) -> None:
        found = _UTF8_LATIN.search(block) if encoding in _LATIN else None
        if not found and _is_mostly_utf8(block):
            found = re.search(rb"[\x80-\xff]", block)
        if found and self._given:
            self._warn(f"{self._name} is read as {encoding}, but it seems to hold UTF-8.")
        elif found:
            line = self._line + block.count(b"\n", 0, found.start())
            raise FormatError(
                f"{self._name} mixes {encoding} with UTF-8, which is on line {line:,}. "
                f"{self._recode}"
            )
        elif detected_now:
            seen = re.search(r"[^\n]{0,15}[^\0-\x7f][^\n]{0,15}", block.decode(encoding, "ignore"))
            self._warn(
                f"{self._name} is not Unicode. It is read as {encoding}, which gives "
                f"{seen[0] if seen else ''!r}. If that is wrong, "
                f"{self._name_it or 'save it as UTF-8'}."
            )

    def _refuse_binary(self, text: str) -> None:
        controls = _CONTROL.findall(text)
        if "\0" in controls or len(controls) > 2 + len(text) // 50:
            first = "\0" if "\0" in controls else controls[0]
            line = self._line + text.partition(first)[0].count("\n")
            raise FormatError(
                f"{self._name} holds binary data, not text: see the character U+{ord(first):04X} "
                f"on line {line:,}. {self._give_text}"
            )


def _is_mostly_utf8(data: bytes) -> bool:
    """Whether it has bytes beyond ASCII, and half or more of those are sound UTF-8."""
    high = len(data) - len(data.decode("ascii", "ignore"))
    stray = len(data) - len(data.decode("utf-8", "ignore").encode())
    return high > 0 and high >= 2 * stray
