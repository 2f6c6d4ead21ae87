"""For each `format` of JSON Schema, a pattern of values that any validator accepts.

As the standard says, a format that it does not name is only an annotation.
"""

_HEX = "[0-9a-f]"
_DAYS = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DATE = f"([1-9][0-9]{{3}}-({_DAYS})|([1-9][0-9]{_FOURTH}|([2468][048]|[13579][26])00)-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](\.[0-9]{{1,6}})?(Z|[+-]{_CLOCK})"
_COUNT = "[0-9]{1,4}"
_HOURS = f"T({_COUNT}H({_COUNT}M({_COUNT}S)?)?|{_COUNT}M({_COUNT}S)?|{_COUNT}S)"
_YEARS = f"({_COUNT}Y({_COUNT}M({_COUNT}D)?)?|{_COUNT}M({_COUNT}D)?|{_COUNT}D)"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_GROUP = f"{_HEX}{{1,4}}"
_GROUPS = f"({_GROUP}(:{_GROUP}){{0,2}})?"
_LABEL = "[a-z0-9](-?[a-z0-9]){0,19}"
_HOST = rf"({_LABEL}\.){{1,3}}[a-z]{{2,12}}"
_WORD = "[A-Za-z0-9_+-]{1,20}"
_PART = "([A-Za-z0-9._~!$&'()*+,;=:@/-]|%[0-9A-Fa-f]{2})"
_PATH = rf"(/{_PART}*)?(\?{_PART}*)?(#{_PART}*)?"
_URI = f"https?://{_HOST}(:[1-9][0-9]{{1,3}})?{_PATH}"
_REFERENCE = f"({_URI}|(?!//)([A-Za-z0-9._~-]+)?{_PATH})"
_POINTER = "(/([^~/]|~[01])*)*"


def _uuid(version: str, variant: str = "[89ab]") -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P({_YEARS}({_HOURS})?|{_HOURS}|{_COUNT}W)",
    **dict.fromkeys(("email", "idn-email"), rf"{_WORD}(\.{_WORD}){{0,2}}@{_HOST}"),
    **dict.fromkeys(("hostname", "idn-hostname"), f"({_HOST}|[a-z](-?[a-z0-9]){{0,19}})"),
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": f"({_GROUP}(:{_GROUP}){{7}}|{_GROUPS}::{_GROUPS})",
    **dict.fromkeys(("uri", "iri", "url"), _URI),
    **dict.fromkeys(("uri-reference", "iri-reference"), _REFERENCE),
    "uuid": _uuid(_HEX, _HEX),
    **{f"uuid{version}": _uuid(version) for version in "1345678"},
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(0|[1-9][0-9]{{0,3}})(#|{_POINTER})",
    "uri-template": r"([A-Za-z0-9._~:/?&=-]|\{[a-z]{1,20}\})*",
    "regex": r"\^?((\[(a-z|A-Z|0-9)+\]|\\[dws.]|[A-Za-z0-9 _./-])[*+?]?|\|)*\$?",
}
