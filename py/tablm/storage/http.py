"""Requests: where a token goes, what is tried again, and what each refusal means."""

import asyncio
import contextlib
import contextvars
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar
from urllib.parse import urljoin, urlsplit

from tablm import browser
from tablm.browser import JsValue
from tablm.errors import MissingFileError, SourceError, TransientError, UsageError
from tablm.storage import hub
from tablm.storage.threads import Scratch, Script

T = TypeVar("T")

RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0, 8.0)  # seconds
SILENCE_SECONDS = 30.0
LONGEST_WAIT = 60.0  # that a server may ask for
TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)

_NO_PATHS = (
    "A page cannot open a file by its path: pick it, or give its folder to `--files` and write "
    "files/NAME. A link out of that folder is not followed."
)
_TRANSFER = Script("transfer.js")
_on_retry: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar("on_retry")


@contextlib.contextmanager
def reporting_retries(report: Callable[[], None]) -> Iterator[None]:
    """`report` is called whenever a request of this block has failed, and will be tried again."""
    token = _on_retry.set(report)
    try:
        yield
    finally:
        _on_retry.reset(token)


def absolute(url: str) -> str:
    """Relative URLs start at the page. A worker of web/tablm.js is told which that is."""
    scope = browser.scope()
    own = getattr(getattr(scope, "location", None), "href", "")
    if re.match(r"([\w.-]+|\[[\da-f:]+\]):\d{1,5}(/|$)", url, re.I):  # as an address bar reads it
        url = f"http://{url}"
    try:
        return urljoin(getattr(scope, "tablmPage", own), url)
    except ValueError as error:
        raise UsageError(f"{url.partition('?')[0]!r:.80} is no URL ({error}).") from None


def shown(url: str) -> str:
    """Without a login or a query, either of which may hold a key."""
    return re.sub(r"//[^/]*@", "//", re.split("[?#]", url)[0])[:2000]


@dataclass
class Delivery:
    """In place of a transfer, for a range that is in `scratch` before Python sees its headers."""

    scratch: Scratch
    filled: int = 0  # the range goes after these bytes
    count: int = 0  # that the last try brought
    has_more: bool = False
    failure: JsValue = None

    async def start(self, url: str, options: JsValue, patience_ms: float) -> JsValue:
        url = browser.scope().Request.new(url).url  # a thread has no address to start from
        got = await _TRANSFER.call("deliver", self.scratch, self.filled, url, options, patience_ms)
        self.count, self.has_more, self.failure = got.count, got.hasMore, got.failure
        return got.response

    def abort(self) -> None:
        """It has ended with `start`."""


@dataclass
class Reply:
    """A response whose body is still to come. A `with` block ends its download."""

    url: str
    response: JsValue
    transfer: JsValue

    @property
    def status(self) -> int:
        return int(self.response.status)

    def header(self, name: str) -> str:
        return self.response.headers.get(name.lower()) or ""

    def broke_off(self) -> TransientError:
        cause = self.transfer.failure or "it ended early"
        return TransientError(f"The download of {shown(self.url)} broke off: {cause}. Try again.")

    async def blobs(self, size: int, count: int) -> list[JsValue]:
        """The next `count` chunks of that size, or as many as there are."""
        found: list[JsValue] = []
        while len(found) < count:
            data = browser.scope().Uint8Array.new(size)
            filled = await self.transfer.fill(data)
            if self.transfer.failure:
                raise self.broke_off()
            found.append(browser.blob([data.subarray(0, filled)]))
            if filled < size:
                break
        return found

    @contextlib.contextmanager
    def reading(self) -> Iterator["Reply"]:
        try:
            yield self
        finally:
            self.transfer.abort()


@dataclass(frozen=True)
class Client:
    token: str | None = field(default=None, repr=False)
    http_cache: bool = False  # whether the browser may answer from its own cache
    hasty: bool = False  # one short try, for when there is a copy to fall back on
    reached: bool = False  # the server has answered before, so the address is not to blame

    async def request(
        self, url: str, span: slice | None = None, delivery: Delivery | None = None
    ) -> Reply:
        """One try. No header but Range goes to other hosts, since more would need a preflight.

        Without a `span` the body may come compressed, and Content-Length is then not its size.
        """
        headers = {}
        if span:
            headers["Range"] = f"bytes={span.start}-{'' if span.stop is None else span.stop - 1}"
        if self.token and hub.owns(url):  # the browser drops it at a redirect to another origin
            headers["Authorization"] = f"Bearer {self.token}"
        cache = "default" if self.http_cache else "no-store"
        options = browser.to_js(
            {"headers": headers, "cache": cache, "referrerPolicy": "no-referrer"}
        )
        patience_ms = 1000 * SILENCE_SECONDS / (10 if self.hasty else 1)
        transfer = delivery or _TRANSFER.here.Transfer.new()
        try:
            response = await transfer.start(url, options, patience_ms)
            if not response and "Authorization" in headers:
                return await self._without_token(url, span, delivery)
            if not response:
                message = _unreachable(url, transfer.failure, self.reached)
                raise TransientError(message, unreachable=True)
            reply = Reply(url, response, transfer)
            if not response.ok and reply.status != 416:
                raise self._refusal(reply)
        except BaseException:
            transfer.abort()
            raise
        return reply

    async def _without_token(
        self, url: str, span: slice | None, delivery: Delivery | None
    ) -> Reply:
        """After a request with a token, Firefox asks the Hub's CDN for a preflight too."""
        try:
            return await replace(self, token=None).request(url, span, delivery)
        except TransientError:
            raise
        except SourceError:
            in_chrome = "Chrome/" in browser.scope().navigator.userAgent
            advice = "Try again" if in_chrome else "Use Chrome or Edge"
            raise TransientError(
                f"{shown(url)} needs the token, and the request with it was blocked on its way to "
                f"the Hub's file server. {advice}, or download the file and pick it.",
                unreachable=True,
            ) from None

    async def retrying(self, attempt: Callable[[], Awaitable[T]], *, first: bool = False) -> T:
        """A host that cannot be reached at the `first` contact gets only one more try."""
        for count, delay in enumerate(() if self.hasty else RETRY_DELAYS):
            try:
                return await attempt()
            except TransientError as error:
                if error.wait > LONGEST_WAIT or (first and error.unreachable and count):
                    raise
                if report := _on_retry.get(None):
                    report()
                await asyncio.sleep(max(delay, error.wait))
        return await attempt()

    def _refusal(self, reply: Reply) -> SourceError:
        status, on_hub = reply.status, hub.owns(reply.url)
        answered = f"The server answered {status} for {shown(reply.url)}."
        if status in TRANSIENT_STATUSES:
            wait = _asked_wait(reply)
            cause = "It has had too many requests." if status == 429 else "It is busy or failing."
            limited = on_hub and status == 429  # a page may not see for how long
            more = " A token raises the limit." if limited and not self.token else ""
            when = f"in {wait:,.0f} seconds" if wait else "in 5 minutes" if limited else "later"
            return TransientError(f"{answered} {cause} Try again {when}.{more}", wait)
        at_cdn = on_hub and reply.response.redirected and not hub.owns(reply.response.url)
        if at_cdn and status in (401, 403):  # it sees no token, and each try is signed anew
            return TransientError(
                f"{answered} The Hub allowed the download, but its file server refused it. "
                "Try again later, or on another network."
            )
        if on_hub and (advice := hub.advice(status, reply.header("X-Error-Code"), self.token)):
            return SourceError(f"{answered} {advice}")
        if status in (404, 410):
            names = ", ".join(n for n, (at, _) in hub.SHORT_NAMES.items() if at not in reply.url)
            advice = f"Check the address, or give a short name: {names}."
            # A path on disk reads as a relative URL, and so ends up at `tablm serve`.
            if not on_hub and urlsplit(reply.url).hostname in ("127.0.0.1", "localhost"):
                advice = f"{_NO_PATHS} {advice}"
            return MissingFileError(answered, advice=advice)
        if status in (401, 403):
            kind = MissingFileError if status == 403 else SourceError  # S3 says 403 for 404
            return kind(f"{answered} It may need a login: download the file and pick it.")
        return SourceError(f"{answered} Check the address.")


def checked_token(token: object) -> str | None:
    """The error never quotes it."""
    if token is None or (isinstance(token, str) and not token.strip()):
        return None
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
        raise UsageError("token must be a Hugging Face access token: one word, such as hf_….")
    return token.strip()


def _asked_wait(reply: Reply) -> float:
    stated = re.fullmatch(r"(\d{1,9})", reply.header("Retry-After").strip())
    # The Hub sends RateLimit with every answer, but may hide it from pages. Its time matters only
    # when no request remains.
    stated = stated or re.search(r"\br=0\s*;\s*t=(\d{1,9})", reply.header("RateLimit"))
    return float(stated[1]) if stated else 0


def _unreachable(url: str, failure: str, reached: bool) -> str:
    scope, parts = browser.scope(), urlsplit(url)
    page = getattr(getattr(scope, "location", None), "protocol", "")
    if page == "blob:" and not parts.scheme:
        advice = "A worker made from a blob has no address to start from: give the whole URL."
    elif parts.scheme not in ("http", "https", "blob", "data"):
        advice = _NO_PATHS
    elif "@" in parts.netloc:
        advice = "A page may not read an address that holds a login: download the file and pick it."
    elif not getattr(scope.navigator, "onLine", True):
        advice = "The browser is offline."
    elif reached:
        advice = "Check the connection, and try again."
    elif (page, parts.scheme) == ("https:", "http"):
        advice = "A page on https may not be allowed to read from http."
    else:
        advice = (
            "Check the address and the connection. A server on another site must allow this page "
            "to read it (CORS); if not, download the file and pick it."
        )
    return f"{shown(url)} cannot be reached: {failure}. {advice}"
