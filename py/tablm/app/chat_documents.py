"""The documents of the Chat tab. The page stores their texts, and sends them with each message."""

import hashlib
import itertools
from typing import Any

import tablm
from tablm.app import document_prompt as prompt
from tablm.app.conversation import EMBEDDER_MB, Conversation, Turn
from tablm.app.document_prompt import Attached, Count, Passage
from tablm.app.document_search import PASSAGE_TOKENS, DocumentSearch, Show
from tablm.browser import JsValue
from tablm.formats.documents import read_document
from tablm.storage.sources import BlobSource
from tablm.text.passages import Span, split_passages


class ChatDocuments:
    def __init__(self, show: Show) -> None:
        self._show = show
        self.search = DocumentSearch(show)

    async def attach(
        self, file: JsValue, model: tablm.Model | None, settings: dict[str, str]
    ) -> dict[str, Any]:
        """What the page needs to show it and to store it."""
        name = str(file.name)

        def show_pages(done: int, total: int) -> None:
            self._show(f"Reading {name}: page {done + 1:,} of {total:,}", done / total)

        self._show(f"Reading {name}…", None)
        text, pages, notes = await read_document(BlobSource(file, name), show_pages)
        if model:
            count = _counter(model)
            room = prompt.room_for_documents(model.context, [], count)
            if not prompt.choose_whole([Attached(name, text, pages)], room, count)[0]:
                embedder = _embedder_in(settings)
                notes.append(
                    f"Too long for the context of {model.name}, so it will be searched. The first "
                    f"search downloads {embedder} ({EMBEDDER_MB[embedder]} MB) from Hugging Face."
                )
        digest = hashlib.sha256(text.encode()).hexdigest()
        sizes = {"pages": pages, "characters": len(text)}
        return {"digest": digest, "name": name, **sizes, "text": text, "note": " ".join(notes)}

    async def put_into(
        self, model: tablm.Model, conversation: Conversation, asked: Turn
    ) -> tuple[list[Turn], list[Passage]]:
        """All turns with the documents in their questions, and the passages that the last has.

        A whole document stays in its own question, where the cache finds it again. Passages are
        only for the question that found them, or a few questions would fill the context.
        """
        turns, count = [*conversation.turns, asked], _counter(model)
        attached = [[await _opened(each) for each in turn["documents"]] for turn in turns]
        documents = list(dict.fromkeys(itertools.chain(*attached)))
        said = [text for turn in turns for text in (turn["question"], turn["answer"])]
        system = conversation.settings.get("system", "")
        room = prompt.room_for_documents(model.context, [system, *said], count)
        whole, room = prompt.choose_whole(documents, room, count)
        passages = []
        if searched := [each for each in documents if each not in whole]:
            if room <= prompt.MESSAGE_TOKENS:  # before anything is downloaded
                raise prompt.no_room(searched[0])
            if asked["question"].strip():
                questions = [turn["question"] for turn in turns if turn["question"].strip()]
                named = [(each.name, each.text) for each in searched]
                embedder = _embedder_in(conversation.settings)
                ranked = await self.search.ranked(embedder, named, questions)
            else:
                ranked = _openings(searched, count)
            passages = prompt.choose_passages(searched, ranked, room, count)
        quoted = []
        for own in attached:
            quoted.append("".join(each.quoted() for each in dict.fromkeys(own) if each in whole))
            whole = [each for each in whole if each not in own]
        quoted[-1] += "".join(map(prompt.quoted_passage, passages))
        pairs = zip(turns, quoted, strict=True)
        return [{**turn, "question": first + turn["question"]} for turn, first in pairs], passages


async def _opened(document: dict[str, Any]) -> Attached:
    if not (file := document["file"]):
        raise tablm.StorageError(
            f"{document['name']} is no longer in this browser's storage. Attach it again, "
            "or edit its message and remove it."
        )
    data = await BlobSource(file, document["name"]).read(0, file.size)
    return Attached(document["name"], data.decode(errors="replace"), document["pages"])


def _openings(documents: list[Attached], count: Count) -> list[tuple[int, Span]]:
    """With no question to search for: the first passage of each, then the second, and so on."""
    starts = [
        (number, at, span)
        for at, each in enumerate(documents)
        for number, span in zip(
            range(prompt.MOST_PASSAGES),
            split_passages(each.text, count, PASSAGE_TOKENS),
            strict=False,
        )
    ]
    return [(at, span) for _, at, span in sorted(starts)]


def _counter(model: tablm.Model) -> Count:
    return lambda text: len(model.tokenizer.encode(text))


def _embedder_in(settings: dict[str, str]) -> str:
    if (name := settings.get("embedder") or next(iter(EMBEDDER_MB))) not in EMBEDDER_MB:
        raise tablm.UsageError("Under Settings, choose a model to search documents with.")
    return name
