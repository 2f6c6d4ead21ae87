"""Writes py/tablm/text/unicode_classes.py. Needs `pip install unicodedata2==15.1.0`."""

import importlib
import itertools
import sys
import textwrap
from pathlib import Path

VERSION = "15.1.0"  # llama.cpp's
TARGET = Path(__file__).resolve().parents[1] / "py/tablm/text/unicode_classes.py"
PREAMBLE = f'''"""Character classes of Unicode {VERSION}, written by build/unicode_classes.py.

Each Python has its own Unicode version, and token ids must not depend on it. An entry is the class
of a run of code points, then the first of them in hex: Upper or title case, lower case, any other
Letter, Mark, Number, Punctuation, Symbol, White space or Other.
"""
'''


def main() -> None:
    database = importlib.import_module("unicodedata2")
    if database.unidata_version != VERSION:
        sys.exit(f"unicodedata2 is {database.unidata_version}, not {VERSION}")

    def class_of(code: int) -> str:
        category: str = database.category(chr(code))
        if category[0] == "Z" or chr(code) in "\t\n\v\f\r\x85":
            return "W"
        major = category[0] if category[0] in "LMNPS" else "O"
        return {"Lu": "U", "Lt": "U", "Ll": "l"}.get(category, major)

    runs = itertools.groupby(range(sys.maxunicode + 1), class_of)
    entries = " ".join(f"{name}{next(codes):x}" for name, codes in runs)
    TARGET.write_text(f'{PREAMBLE}\nRUNS = """\n{textwrap.fill(entries, 100)}\n"""\n')


if __name__ == "__main__":
    main()
