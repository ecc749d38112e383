"""Language codes, their other spellings, and their scripts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from ethio_lightning.errors import EthioError

type Script = Literal["geez", "latin", "other"]

GEEZ_LETTER = re.compile("[\u1200-\u135a\u1380-\u138f\u2d80-\u2dde\uab01-\uab2e]")
LATIN_LETTER = re.compile("[A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u02af]")
SCRIPT_NAMES = {"geez": "Ge'ez", "latin": "Latin", "other": "Other"}


@dataclass(frozen=True)
class Language:
    name: str
    script: Script
    spellings: tuple[str, ...]


LANGUAGES = {
    "amh": Language("Amharic", "geez", ("am", "amarigna", "አማርኛ")),
    "tir": Language("Tigrinya", "geez", ("ti", "tigrigna", "ትግርኛ")),
    "orm": Language("Oromo", "latin", ("om", "gaz", "afaan oromoo", "afaan oromo", "afan oromo", "oromiffa")),
    "sid": Language("Sidaama", "latin", ("sidama", "sidamo", "sidaamu afoo")),
    "wal": Language("Wolaytta", "latin", ("wolaitta", "wolaita", "wolayta", "wolayita", "walamo")),
}
_CODES = {
    spelling: code
    for code, language in LANGUAGES.items()
    for spelling in (code, language.name.lower(), *language.spellings)
} | {"somali": "som", "afar": "aar"}


@lru_cache(maxsize=1024)
def language_code(spelling: str) -> str:
    """The three-letter code for `am`, `am_et`, `Amharic` or `[AMH]`. Any other ISO 639 code names a new language."""
    name = re.split("[_-]", spelling.strip().strip("[]").casefold())[0]
    if name in _CODES:
        return _CODES[name]
    import pycountry

    if known := pycountry.languages.get(alpha_3=name) or pycountry.languages.get(alpha_2=name):
        return str(known.alpha_3)
    raise EthioError(
        f"Unknown language {spelling!r}. Use one of {', '.join(LANGUAGES)}, or the ISO 639 code of another, "
        "such as som."
    )


def language_name(code: str) -> str:
    return LANGUAGES[code].name if code in LANGUAGES else code


def in_order(codes: Iterable[str]) -> list[str]:
    """The distinct codes: the five in the paper's order, then the others."""
    present = set(codes)
    return [code for code in LANGUAGES if code in present] + sorted(present - LANGUAGES.keys())


def script_of_text(text: str) -> Script | None:
    """The script of most of the letters, or None where there are none."""
    geez, latin = len(GEEZ_LETTER.findall(text)), len(LATIN_LETTER.findall(text))
    counts: dict[Script, int] = {"geez": geez, "latin": latin, "other": sum(map(str.isalpha, text)) - geez - latin}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def script_of_language(code: str, texts: Iterable[str]) -> Script:
    """Known for the five languages, and found from the texts for any other."""
    return LANGUAGES[code].script if code in LANGUAGES else script_of_text(" ".join(texts)) or "other"
