"""The `faithful` policy: it never fuses or splits a word, and never merges distinct sounds."""

import re
import unicodedata

import regex

from ethio_lightning.text.vocabulary import CHARACTERS

_INVISIBLE = regex.compile(r"[\p{Cf}\ufe00-\ufe0f]")
_APOSTROPHE = re.compile("[’‘ʼʻ`´]")
_DOUBLE_QUOTE = re.compile('["”“]')
_LATIN = r"[\p{Latin}\p{M}]"
_QUOTE = regex.compile(rf"(?<={_LATIN})'{{1,2}}(?={_LATIN})(*SKIP)(*FAIL)|'+")
_FULL_STOP = re.compile("[:፡]{2}")
# What remains of the apostrophes is a glottal stop, and the point or comma in 3.5 belongs to the number.
_MARK = regex.compile(r"[^\p{L}\p{M}\p{N}\s'](?<!\d[.,](?=\d))")
_CLAUSE_END = regex.compile(r"([።፣፤፥፦፧፨,.!?])(?=\p{L})")
_TRAINED_MARKS = frozenset(CHARACTERS) - {"፡"}


def _series(first: str) -> str:
    return "".join(chr(ord(first) + order) for order in range(7))


def _homophones(*merges: str, labialised: str) -> dict[int, int]:
    sources = "".join(_series(pair[0]) for pair in merges) + labialised[::2]
    return str.maketrans(sources, "".join(_series(pair[1]) for pair in merges) + labialised[1::2])


_HOMOPHONES = {
    "amh": _homophones("ሐሀ", "ኀሀ", "ሠሰ", "ዐአ", "ፀጸ", labialised="ሧሷሗኋ"),
    # Tigrinya's pharyngeals, ሐ and ዐ, are sounds of their own.
    "tir": _homophones("ኀሀ", "ሠሰ", "ፀጸ", labialised="ሧሷ"),
}


def _one_spelling(text: str) -> str:
    """Lower-case NFC, with `'` for the glottal stop, `''` for its long form, and no quotes."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).lower())
    text = _DOUBLE_QUOTE.sub("''", _APOSTROPHE.sub("'", text))
    return _QUOTE.sub(" ", text) if "'" in text else text


def for_training(text: str) -> str:
    text = _FULL_STOP.sub("።", _one_spelling(text))
    text = _MARK.sub(lambda mark: mark[0] if mark[0] in _TRAINED_MARKS else " ", text)
    return " ".join(_CLAUSE_END.sub(r"\1 ", text).split())


def for_scoring(text: str, language: str) -> str:
    text = " ".join(_MARK.sub(" ", _one_spelling(text)).split())
    return text.translate(_HOMOPHONES[language]) if language in _HOMOPHONES else text
