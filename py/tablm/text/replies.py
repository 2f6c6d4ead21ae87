"""A reply's thinking and its tool calls, told apart from its answer as the text comes in."""

from tablm.text import channels
from tablm.text.calls import CallFinder, WrittenCall
from tablm.text.stops import StopStrings, safe_length

# What opens the thinking, and what closes it: as Qwen, Gemma 4 and Mistral spell them.
THINKING = {"<think>": "</think>", "<|channel>": "<channel|>", "[THINK]": "[/THINK]"}
# The white space that models write after an opener, before its closer, and after that.
THINKING_SPACE = {
    "<think>": ("\n", "\n", "\n\n"),
    "<|channel>": ("thought\n", "", ""),
    "[THINK]": ("", "", ""),
}
_NAMES = {"<|channel>": "thought"}  # what follows an opener, and is no part of the thinking


def open_thinking(prompt: str) -> str | None:
    """The marker with which a template has begun the thinking for the model."""
    end = prompt.rstrip()
    return next((m for m in THINKING if end.removesuffix(_NAMES.get(m, "")).endswith(m)), None)


class ReplyReader:
    """However the text is cut into pieces, the outcome is the same, and nothing is taken back.

    All the text is the answer, unless `expect_parts` says that it is a chat's reply. Only thinking
    that comes first counts: later, the model may be quoting a marker.
    """

    def __init__(self, stop: StopStrings) -> None:
        self.answer, self.thinking, self.calls = "", "", list[WrittenCall]()
        self._stop = stop
        self._finder: CallFinder | None = None
        self._part = "answer"
        self._text, self._known = "", 0  # of the present part; and how much of it has been given
        self._opener, self._name = "", ""
        self._keeps_space = self._trims = self._resumes = False

    def expect_parts(
        self, opened: str | None, finder: CallFinder | None, *, keeps_space: bool = False
    ) -> None:
        """`opened` is the marker with which the prompt has begun the thinking. The white space
        after thinking is dropped, unless it is a schema's.
        """
        self._part, self._opener = ("thinking", opened) if opened else ("start", "")
        self._finder, self._keeps_space = finder, keeps_space

    def expect_channels(self, header: str = "") -> None:
        """For gpt-oss. `header` is that of a message which the prompt has begun."""
        self._part, self._text = "channels", header

    def resume(self) -> None:
        """The prompt ends inside the thinking or the answer, so white space at first is real."""
        if self._part != "channels":
            self._part, self._resumes = "thinking" if self._opener else "answer", True

    @property
    def stopped(self) -> bool:
        """Whether the answer has met a stop string."""
        return self._stop.found

    def push(self, text: str, *, final: bool = False, cut_short: bool = False) -> str:
        """Gives what this adds to the answer."""
        before, self._text = len(self.answer), self._text + text
        if self._part == "channels":
            self._read_channels(final)
        if self._part == "start":
            self._read_start(final)
        if self._part == "thinking":
            self._read_thinking(final, cut_short)
        if self._part == "answer":
            self._read_answer(final)
        return self.answer[before:]

    def _read_channels(self, final: bool) -> None:
        self.thinking, answer, calls = channels.parts_of(self._text, final)
        self.answer += self._stop.push(answer[self._known :])
        self._known = len(answer)
        if final and not self.stopped:
            self.answer, self.calls = self.answer + self._stop.finish(), calls

    def _read_start(self, final: bool) -> None:
        start = self._text.lstrip()
        if opener := next((each for each in THINKING if start.startswith(each)), None):
            self._part, self._text = "thinking", start.removeprefix(opener)
            self._opener, self._name = opener, _NAMES.get(opener, "")
        elif final or not any(each.startswith(start) for each in THINKING):
            self._part = "answer"

    def _read_thinking(self, final: bool, cut_short: bool) -> None:
        closer, finder = THINKING[self._opener], self._finder
        thought, closed, rest = self._text.partition(closer)
        if closed:
            self._part, self._text, self._known = "answer", rest, 0
            self._trims = not self._keeps_space
        elif not final:
            thought = thought[: safe_length(thought, [closer])]
            self._known = finder.thought_length(thought, self._known) if finder else len(thought)
            thought = "" if self._name.startswith(thought) else thought[: self._known]
        elif finder and not cut_short:
            thought, self.calls = finder.split_thought(thought, self._known)
        self.thinking = (
            thought.rstrip() if self._resumes else thought.removeprefix(self._name).strip()
        )

    def _read_answer(self, final: bool) -> None:
        if self._trims and not self._known:
            self._text = self._text.lstrip()
        text, known, finder = self._text, self._known, self._finder
        self._known = finder.plain_length(text, known) if finder and not final else len(text)
        for part in finder.split(text, known) if finder and final else [text[known : self._known]]:
            if self.stopped:
                return
            if isinstance(part, WrittenCall):
                self.calls.append(part)
            else:
                follows_call = self.calls and not self.answer
                self.answer += self._stop.push(part.lstrip() if follows_call else part)
        if final:
            self.answer += self._stop.finish()
