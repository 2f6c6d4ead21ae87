"""Random texts of a constraint, written a byte at a time."""

import numpy as np

from tablm.text.schemas.automaton import DEAD, START, Automaton
from tablm.text.schemas.grammar import sequence
from tablm.text.schemas.symbols import END

# What brings a text nearer to its end.
ENDINGS = b"\xff", b'"', b"]", b"}", b'<|"|>', b"\n</parameter>\n"


def automaton_of(target):
    return Automaton(sequence(target.rule(), END))


def accepts(automaton, text):
    return automaton.accepts(text.encode() + b"\xff\xff")


def random_text(automaton, choices, longest=3000):
    """None if it grew too long. It fails if the automaton leads to where no byte is allowed."""
    place, data = (START, 0), bytearray()
    while len(data) < longest:
        automaton.walk(place, b"\0")
        row = automaton.table[place[0]]
        allowed = np.flatnonzero(row != DEAD).tolist()
        assert allowed, bytes(data)
        endings = [each for each in ENDINGS if automaton.walk(place, each)[0] != DEAD]
        if endings and choices.random() < 0.15 + len(data) / 300:
            more = choices.choice(endings)
        else:  # each next state is as likely, however few bytes lead there
            leading = np.flatnonzero(row == choices.choice([*dict.fromkeys(row[allowed])]))
            more = bytes([choices.choice(leading)])
        if more == b"\xff":
            return data.decode()
        data += more
        place = automaton.walk(place, more)
    return None
