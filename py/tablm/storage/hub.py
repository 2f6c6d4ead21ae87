"""The ways to name a model on the Hugging Face Hub."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, unquote

HUB = "https://huggingface.co"

# The repository and the file of each.
SHORT_NAMES = {
    "smollm2-135m": ("bartowski/SmolLM2-135M-Instruct-GGUF", "SmolLM2-135M-Instruct-Q8_0.gguf"),
    "smolvlm-256m": ("HuggingFaceTB/SmolVLM-256M-Instruct", "config.json"),
    "gpt2": ("openai-community/gpt2", "config.json"),
    "llama-3.2-1b": ("bartowski/Llama-3.2-1B-Instruct-GGUF", "Llama-3.2-1B-Instruct-Q4_K_M.gguf"),
    "gemma-4-e2b": ("unsloth/gemma-4-E2B-it-GGUF", "gemma-4-E2B-it-Q4_K_M.gguf"),
    "gemma-4-e4b": ("unsloth/gemma-4-E4B-it-GGUF", "gemma-4-E4B-it-Q4_K_M.gguf"),
    "gemma-3-1b": ("ggml-org/gemma-3-1b-it-GGUF", "gemma-3-1b-it-Q4_K_M.gguf"),
    "qwen3-0.6b": ("Qwen/Qwen3-0.6B-GGUF", "Qwen3-0.6B-Q8_0.gguf"),
    "qwen3.5-0.8b": ("unsloth/Qwen3.5-0.8B-GGUF", "Qwen3.5-0.8B-Q8_0.gguf"),
    "qwen3.5-4b": ("unsloth/Qwen3.5-4B-GGUF", "Qwen3.5-4B-Q4_K_M.gguf"),
}
# The same for embedders and rerankers, which the page does not offer for a chat.
ENCODER_NAMES = {
    name: (repository, "config.json")
    for name, repository in {
        "all-minilm-l6-v2": "sentence-transformers/all-MiniLM-L6-v2",
        "granite-embedding-small": "ibm-granite/granite-embedding-small-english-r2",
        "multilingual-minilm-l12-v2": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "ms-marco-minilm-l6-v2": "cross-encoder/ms-marco-MiniLM-L6-v2",
    }.items()
}


_REPOSITORY = r"(?P<repository>\w[\w.-]*\s*/\s*\w[\w.-]*)"
_WANTED = r"\s*:\s*(?P<wanted>[^?#]*)"
_HOSTS = r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)"
_INSIDE = r"/(?P<view>blob|resolve|raw|tree)/(?P<revision>(?:refs/pr/)?[^/?#]+)/?(?P<path>[^?#]*)"
_OTHER_PAGE = r"/(?:(?:discussions|commits?)\b[^?#]*)?"
_NOT_OWNERS = ("api", "collections", "datasets", "docs", "files", "spaces")
FILE_ENDINGS = (".gguf", ".safetensors", ".json", ".bin", ".tablm")


@dataclass(frozen=True)
class Address:
    """A file of a repository, or a folder of it to choose from."""

    repository: str
    revision: str = "main"
    file: str = ""
    folder: str = ""
    wanted: str = ""  # a quantization or a file name

    def url(self, path: str) -> str:
        return f"{HUB}/{self.repository}/resolve/{quote(self.revision, safe='')}/{quote(path)}"

    @property
    def listing_url(self) -> str:
        tree = f"{quote(self.revision, safe='')}/{quote(self.folder)}".rstrip("/")
        return f"{HUB}/api/models/{self.repository}/tree/{tree}?recursive=true"


def cleaned(text: str) -> str:
    """Without the spaces, quotes and invisible marks that come along with a paste."""
    text = re.sub("[\u200b-\u200f\ufeff]", "", text).strip()
    quoted = len(text) > 1 and text[0] + text[-1] in ('""', "''", "``", "<>", "“”")
    return text[1:-1].strip() if quoted else text


def parse(text: str) -> Address | None:
    """None for any other URL, such as the relative "files/model" or "models/tiny.gguf"."""
    if place := (SHORT_NAMES | ENCODER_NAMES).get(text.lower()):
        repository, file = place
        return Address(repository, file=file)
    tail = rf"(?:{_INSIDE}|{_WANTED}|{_OTHER_PAGE})?(?:\?(?P<query>[^#]*))?(?:#.*)?"
    match = re.fullmatch(rf"(?:{_HOSTS}|{re.escape(HUB)})/{_REPOSITORY}{tail}", text, re.I | re.A)
    if not match and (":" in text or not text.lower().endswith(FILE_ENDINGS)):
        match = re.fullmatch(rf"{_REPOSITORY}(?:{_WANTED})?", text, re.A)
    if not match or match["repository"].partition("/")[0] in _NOT_OWNERS:
        return None
    parts = {key: unquote(value) for key, value in match.groupdict("").items()}
    repository, revision = re.sub(r"\s", "", parts["repository"]), parts.get("revision") or "main"
    path = parts.get("path", "").rstrip("/")
    # A page that shows one file's details has that file in its query.
    for file in parse_qs(match.groupdict("").get("query", "")).get("show_file_info", ()):
        return Address(repository, revision, file=file)
    if path and parts["view"] != "tree" and not parts["path"].endswith("/"):
        return Address(repository, revision, file=path)
    return Address(repository, revision, folder=path, wanted=parts["wanted"].strip())


def resolve(name: str) -> str:
    """The URL of a short name or of a file's page. Anything else is a URL already."""
    if page := re.fullmatch(rf"{_HOSTS}/(datasets/[\w.-]+/[\w.-]+)/blob/(.+)", name, re.I | re.A):
        return f"{HUB}/{page[1]}/resolve/{page[2]}"
    address = parse(name)
    return address.url(address.file) if address and address.file else name


def owns(url: str) -> bool:
    return url.startswith(f"{HUB}/")


def advice(status: int, code: str, token: str | None) -> str | None:
    """For a refusal with this X-Error-Code. The Hub answers 401 for what a stranger may not see."""
    if code == "GatedRepo":
        needed = "with the account of this token" if token else "and give an access token (token=)"
        return f"The repository is gated: accept its terms on its page, {needed}."
    if code == "RevisionNotFound":
        return "The repository has no such branch or commit."
    if token and status in (401, 403):
        return "The Hub refused the token: it is mistyped, has expired or may not read this."
    if code == "RepoNotFound" or status in (401, 403):
        return (
            "There is no such repository, or it is private and needs an access token (token=). "
            "For a path on this site, start with ./ instead."
        )
    return None
