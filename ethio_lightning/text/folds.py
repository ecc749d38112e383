"""Folding away vowel length and gemination. For analysis only: both tell words apart."""

import re
from collections.abc import Callable

_LONG_VOWEL = re.compile(r"([aeiou])\1+")
# Sidaama and Wolaytta double a whole digraph (shsh), and Oromo its first letter (ddh).
_GEMINATE = re.compile(r"(ch|dh|ny|ph|sh|ts|zh|[b-df-hj-np-tv-z'])\1+")


def fold_vowels(text: str) -> str:
    return _LONG_VOWEL.sub(r"\1", text)


def fold_geminates(text: str) -> str:
    return _GEMINATE.sub(r"\1", text)


FOLDS: dict[str, Callable[[str], str]] = {
    "none": str,
    "vowel": fold_vowels,
    "gemination": fold_geminates,
    "both": lambda text: fold_geminates(fold_vowels(text)),
}
