"""What a model is shown of a conversation's documents: each whole, or a few passages of it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tablm.errors import ContextFullError
from tablm.formats.documents import PAGE_BREAK
from tablm.text.passages import Span

MOST_PASSAGES = 6
PASSAGES_TOKENS = 1200  # about what so many take
MOST_FOR_A_REPLY = 4096  # tokens that are kept free, in a context of four times that or more
TEMPLATE_TOKENS, MESSAGE_TOKENS = 64, 8  # a generous guess at what a template adds: once, and each
_MOST_CHARACTERS_A_TOKEN = 12

Count = Callable[[str], int]  # the tokens of a text
Passage = dict[str, str]  # its document's "name", its "place" there in words, and its "text"


class Attached(NamedTuple):
    name: str
    text: str
    pages: int  # of a PDF, else 0

    def quoted(self) -> str:
        text = self.text.replace(PAGE_BREAK, "\n\n")
        return f'<document name="{self.name}">\n{text}\n</document>\n\n'

    def passage(self, span: Span) -> Passage:
        start, end = span
        first, last = (self.text.count("\n", 0, at) + 1 for at in span)
        place = f"line {first:,}" if first == last else f"lines {first:,} to {last:,}"
        if self.pages:
            place = f"page {self.text.count(PAGE_BREAK, 0, start) + 1:,}"
        return {"name": self.name, "place": place, "text": self.text[start:end]}


def quoted_passage(passage: Passage) -> str:
    source = f"{passage['name']}, {passage['place']}"
    return f'<passage from="{source}">\n{passage["text"]}\n</passage>\n\n'


def room_for_documents(context: int, messages: Iterable[str], count: Count) -> int:
    """The tokens that these leave, once the reply has its share."""
    said = sum(count(text) + MESSAGE_TOKENS for text in messages)
    return max(0, context - min(context // 4, MOST_FOR_A_REPLY) - TEMPLATE_TOKENS - said)


def choose_whole(documents: list[Attached], room: int, count: Count) -> tuple[list[Attached], int]:
    """Those that go in whole, and the room that is left. If not all fit, the shortest do."""
    sizes = {
        each: count(each.quoted())
        if len(each.text) <= _MOST_CHARACTERS_A_TOKEN * room
        else room + 1
        for each in documents
    }
    for_passages = 0 if sum(sizes.values()) <= room else min(PASSAGES_TOKENS, room // 2)
    whole = []
    for each in sorted(sizes, key=sizes.__getitem__):
        if sizes[each] <= room - for_passages:
            whole.append(each)
            room -= sizes[each]
    return whole, room


def choose_passages(
    documents: list[Attached], ranked: list[tuple[int, Span]], room: int, count: Count
) -> list[Passage]:
    """The first of `ranked`, as many as fit, in the order in which the documents have them."""
    chosen = {}
    for at, span in ranked[:MOST_PASSAGES]:
        passage = documents[at].passage(span)
        if (room := room - count(quoted_passage(passage))) < 0:
            break
        chosen[at, span] = passage
    if ranked and not chosen:
        raise no_room(documents[ranked[0][0]])
    return [chosen[key] for key in sorted(chosen)]


def no_room(document: Attached) -> ContextFullError:
    return ContextFullError(f"The context has no room left for even a passage of {document.name}.")
