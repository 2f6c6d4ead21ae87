"""A reply's tokens, with their probabilities and alternatives. It needs no model to be shown."""

import base64
import codecs
import json
import math
import zlib
from dataclasses import dataclass, replace
from typing import Any, Self

import tablm
from tablm.app.conversation import THINKING
from tablm.app.session import full_name
from tablm.engine.report import Logprob

VERSION = 1
ALTERNATIVES = 5
_MOST_BYTES = 64 << 20  # unpacked; a reply of 256,000 tokens takes a third of that

Choice = tuple[int, int]  # a token, and its surprise: minus its log-probability, in thousandths


@dataclass
class DrawnTokens:
    places: list[list[Choice]]  # at each, the token that was taken and then the likeliest others
    spellings: dict[int, bytes]
    ends: list[int]  # those among them that end a reply
    thinking: str = ""  # the setting under which they were drawn, which decides what they follow

    @classmethod
    def of(
        cls, draws: list[Logprob], model: tablm.Model, thinking: str = "", start: Self | None = None
    ) -> Self:
        places = [*(start.places if start else ()), *map(_choices, draws)]
        tokens, tokenizer = {token for place in places for token, _ in place}, model.tokenizer
        # A network may have more rows than its tokenizer has tokens.
        spellings = {t: tokenizer.token_bytes(t) for t in tokens if t < tokenizer.vocab_size}
        spellings = dict.fromkeys(tokens, b"") | spellings
        return cls(places, spellings, sorted(tokens & tokenizer.stop_ids), thinking)

    @property
    def said(self) -> list[int]:
        """The tokens that were taken, without one that ended the reply."""
        return [place[0][0] for place in self.places[: -1 if self.has_ended else None]]

    @property
    def has_ended(self) -> bool:
        return self.places[-1][0][0] in self.ends

    @classmethod
    def start_for(cls, model: tablm.Model, packed: str, writer: str, at: int, token: int) -> Self:
        """Of the reply that `writer` wrote: the places before `at`, and that one with `token`."""
        old = cls.unpack(packed)
        if writer != full_name(model):
            raise tablm.UsageError(
                f"{writer} wrote this reply. Load it, to go on from one of its tokens."
            )
        if cls.of([], model, start=old).spellings.items() - old.spellings.items():
            raise tablm.UsageError(
                f"Another model named {writer} wrote this reply, with other tokens. Load that one."
            )
        place = sorted(old.places[at], key=lambda choice: (choice[0] != token, choice[1]))
        return replace(old, places=[*old.places[:at], place])

    def view(self) -> list[dict[str, Any]]:
        """For each place, the `text` that its token completes, and its `choices` by rank."""
        shown, decoder = [], codecs.getincrementaldecoder("utf-8")("replace")
        for place in self.places:
            begun, taken = decoder.getstate()[0], place[0][0]
            choices = [
                {
                    "token": token,
                    "label": _label(begun, self.spellings[token]),
                    "probability": math.exp(-surprise / 1000),
                    "taken": token == taken,
                    "ends": token in self.ends,
                }
                for token, surprise in sorted(place, key=lambda choice: choice[1])
            ]
            shown.append({"text": decoder.decode(self.spellings[taken]), "choices": choices})
        return shown

    def pack(self) -> str:
        """docs/stored-formats.md describes it. Like numbers lie together, which packs better."""
        record = {
            "version": VERSION,
            "tokens": [[token for token, _ in place] for place in self.places],
            "surprises": [[surprise for _, surprise in place] for place in self.places],
            "spellings": {t: each.decode("latin-1") for t, each in sorted(self.spellings.items())},
            "ends": self.ends,
            "thinking": self.thinking,
        }
        text = json.dumps(record, separators=(",", ":"))
        return base64.b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def unpack(cls, packed: str) -> Self:
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(packed), _MOST_BYTES)
            if (record := json.loads(data))["version"] != VERSION:
                raise tablm.UnsupportedError(
                    f"This reply's tokens are stored in version {record['version']!r:.20} of their "
                    f"format, and this tablm reads version {VERSION}."
                )
            places = [
                [(int(token), abs(int(surprise))) for token, surprise in zip(*place, strict=True)]
                for place in zip(record["tokens"], record["surprises"], strict=True)
            ]
            spelled = {int(t): each.encode("latin-1") for t, each in record["spellings"].items()}
            if not all(place and all(t in spelled for t, _ in place) for place in places):
                raise ValueError("a token has no spelling")
            if not places or record["thinking"] not in THINKING:
                raise ValueError("they are none, or their setting is unknown")
            return cls(places, spelled, [*record["ends"]], record["thinking"])
        except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
            raise tablm.FormatError(f"This reply's stored tokens are damaged: {error!r}.") from None


def _choices(draw: Logprob) -> list[Choice]:
    others = [(token, logprob) for token, logprob in draw.top if token != draw.token]
    pairs = [(draw.token, draw.logprob), *others[:ALTERNATIVES]]
    return [(token, round(1000 * min(99, -logprob))) for token, logprob in pairs]


def _label(begun: bytes, spelling: bytes) -> str:
    """Bytes that are only part of a character are escaped. `begun` is the part before them."""
    label, joined = (
        each.decode(errors="backslashreplace") for each in (spelling, begun + spelling)
    )
    completes = begun and not joined.startswith("\\x")
    return f"{label}({joined[0]})" if completes else label
