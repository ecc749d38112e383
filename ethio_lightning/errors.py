"""The error that users see as one message, with no traceback."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class EthioError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


def nearest(name: str, known: Iterable[str]) -> str:
    """The known name that a mistyped one most resembles."""
    return difflib.get_close_matches(name, list(known), n=1, cutoff=0)[0]


def first_line(error: BaseException) -> str:
    """A library's error, cut down to what fits inside one of our messages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def require_format(found: object, newest: int, path: Path) -> None:
    """Refuse a stored file that this release cannot be sure to read right."""
    if not isinstance(found, int):
        raise EthioError(f"{path} has no format version, so ethio did not write it. Check the path.")
    if found > newest:
        raise EthioError(f"{path} has format version {found}; this release reads up to {newest}. Upgrade ethio.")
