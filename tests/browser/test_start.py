"""tablm's own bytecode, which the site ships beside the wheel."""

import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

MOST_STALE = 10  # as in tablm/host/bytecode.py, which a browser cannot import


def test_bytecode_is_used_until_its_source_is_edited(monkeypatch):
    compiled = []

    class Watching(SourceFileLoader):
        def source_to_code(self, data, path, **_):
            compiled.append(path)
            return compile(data, path, "exec")

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    # No test has imported these, so what bytecode they have came with the site.
    sources = sorted(Path(sys.modules["tablm"].__file__).parent.glob("app/*.py"))
    for source in sources:
        Watching("module", str(source)).get_code("module")
    assert len(compiled) <= MOST_STALE < len(sources)

    edited = next(source for source in sources if str(source) not in compiled)
    original = edited.read_bytes()
    try:
        edited.write_bytes(b"EDITED = True")
        assert Watching("module", str(edited)).get_code("module").co_names == ("EDITED",)
    finally:
        edited.write_bytes(original)
