"""The sanitizer: taking identities out of rows, and finding any that are left."""

import getpass
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from ethio_lightning.files import Json
from ethio_lightning.score import strata

_PATTERNS = {
    "an e-mail address": re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]+"),
    "a path": re.compile(
        r"(?<![\w/:.])(?:~|\.{1,2})?/[A-Za-z_.][\w.-]*/[\w.-]|(?<!\w)(?:~/|[A-Za-z]:[\\/]|\\\\)[\w.]|file://"
    ),
}
_TOKEN = re.compile(r"[^\W_]+")


class Pseudonyms:
    """Numbers in place of speakers and clip ids, which often spell the speaker out.

    They are the same for every system.
    """

    def __init__(self) -> None:
        self.speakers: dict[str, str] = {}
        self.clips: dict[str, str] = {}

    def sanitize(self, rows: Sequence[Json]) -> list[Json]:
        kept = {*strata.ROW_FIELDS, *strata.labels(rows)} - {"reason"}
        return [
            {name: value for name, value in row.items() if name in kept}
            | {
                "id": self.clips.setdefault(row["id"], f"clip#{len(self.clips) + 1}"),
                "speaker": row["speaker"]
                and self.speakers.setdefault(row["speaker"], f"speaker#{len(self.speakers) + 1}"),
            }
            for row in rows
        ]


def _strings(value: object, where: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield where, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield where, name
            yield from _strings(inner, f"{where}, {name}")
    elif isinstance(value, list):
        for number, inner in enumerate(value, 1):
            yield from _strings(inner, f"{where}, row {number}")


def private_names(speakers: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """What each name is. A speaker id as short as `7` or `ab` cannot be told from ordinary text."""
    names = {
        speaker: "a raw speaker id"
        for speaker in speakers
        if len(speaker) >= 3 + (speaker.isdigit() or speaker.isalpha())
    }
    names |= dict.fromkeys(
        {socket.gethostname(), socket.gethostname().split(".")[0]} - {"localhost", ""}, "a host name"
    )
    with suppress(OSError):
        names[getpass.getuser()] = "a user name"
    return names | dict.fromkeys(others, "a private name")


def find_leaks(files: Json, names: dict[str, str], allowed: Iterable[str]) -> Iterator[str]:
    """Names are matched as whole words, in any letter case and with any marks between their parts."""
    cleared = {text.casefold() for text in allowed}
    wanted = {tuple(_TOKEN.findall(name.casefold())): name for name in names if name.casefold() not in cleared}
    sizes, firsts = {len(tokens) for tokens in wanted}, {tokens[0] for tokens in wanted if tokens}
    seen: set[str] = set()
    for where, text in (found for name, content in files.items() for found in _strings(content, name)):
        if text in seen or re.fullmatch(r"(clip|speaker)#\d+", text):
            continue
        seen.add(text)
        if any(mark in text for mark in "@/\\"):
            for kind, pattern in _PATTERNS.items():
                if (
                    (found := pattern.search(text))
                    and text.casefold() not in cleared
                    and found[0].casefold() not in cleared
                ):
                    yield f"{kind} ({text[found.start() :].split()[0]}) in {where}"
        tokens = _TOKEN.findall(text.casefold())
        for start in (start for start, token in enumerate(tokens) if token in firsts):
            for name in {wanted.get(tuple(tokens[start : start + size])) for size in sizes if size}:
                if name:
                    yield f"{names[name]} ({name}) in {where}"
