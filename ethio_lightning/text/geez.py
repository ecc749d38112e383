"""The structure of the Ge'ez script: a letter is a consonant in one of the vowel orders."""

from collections.abc import Sequence

_FIRST, _LAST, _ORDERS = 0x1200, 0x1357, 8


def shared_parts(tokens: Sequence[str]) -> list[list[float]]:
    """For each token, ones at its consonant and at its vowel order.

    Unicode lays the script out eight to a consonant.
    """
    consonants = (_LAST - _FIRST) // _ORDERS + 1
    table = [[0.0] * (consonants + _ORDERS) for _ in tokens]
    for row, token in zip(table, tokens, strict=True):
        if len(token) == 1 and _FIRST <= ord(token) <= _LAST:
            consonant, order = divmod(ord(token) - _FIRST, _ORDERS)
            row[consonant] = row[consonants + order] = 1.0
    return table
