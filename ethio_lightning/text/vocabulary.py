"""The output symbols of a CTC model, and the targets made of them."""

import operator
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ethio_lightning.text.languages import LANGUAGES, in_order

SPACE, UNKNOWN, BLANK = "|", "[UNK]", "[PAD]"
_ETHIOPIC = [chr(point) for point in (*range(0x1200, 0x135B), *range(0x1360, 0x137D))]
CHARACTERS = "".join(
    sorted(
        [*" !#$%&'*+,-.=?@€", *string.digits, *string.ascii_lowercase]
        + [character for character in _ETHIOPIC if unicodedata.category(character) != "Cn"]
    )
)
LONG_SOUNDS = tuple(2 * letter for letter in string.ascii_lowercase + "'")
"""Long vowels and geminates, as symbols of their own. Stock Transformers spells them out as it does any token."""
_LONG_OR_SINGLE = re.compile("|".join([*LONG_SOUNDS, "."]))
_TAG = re.compile(r"\[(?!UNK|PAD)([A-Z]{3})\]")


def tag(language: str) -> str:
    return f"[{language.upper()}]"


def split_tags(text: str) -> tuple[str, str | None]:
    """A transcript without its language tags, and the language that the first of them names."""
    first = _TAG.search(text)
    return (" ".join(_TAG.sub("", text).split()), first[1].lower()) if first else (text, None)


def frames_needed(target: Sequence[int]) -> int:
    """CTC needs a frame for each label, and one for a blank between equal neighbours."""
    return len(target) + sum(map(operator.eq, target, target[1:]))


@dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    blank: int
    space: int

    @classmethod
    def published(cls, *, tags: bool = True) -> Self:
        """The paper's 409 symbols, then the five tags."""
        tokens = (SPACE, *CHARACTERS[1:], UNKNOWN, BLANK, *map(tag, LANGUAGES if tags else ()))
        return cls(tokens, blank=tokens.index(BLANK), space=0)

    def extended(self, languages: Iterable[str], letters: Iterable[str]) -> Self:
        """With the tags and letters that it lacks added at the end, so that no id moves."""
        wanted = [*map(tag, in_order(languages)), *sorted(set(letters))]
        return type(self)((*self.tokens, *(token for token in wanted if token not in self.ids)), self.blank, self.space)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)} | {" ": self.space}

    @cached_property
    def languages(self) -> dict[int, str]:
        """The language of each tag, by the tag's id."""
        return {index: found[1].lower() for index, token in enumerate(self.tokens) if (found := _TAG.fullmatch(token))}

    @cached_property
    def unknown(self) -> int:
        return next((self.ids[token] for token in (UNKNOWN, "<unk>") if token in self.ids), self.space)

    @cached_property
    def spellings(self) -> list[str]:
        """The letters that each token writes: none for the blank, a tag or the unknown."""
        special = [len(token) > 1 and token[0] in "[<" for token in self.tokens]
        return [
            " " if index == self.space else "" if special[index] else token for index, token in enumerate(self.tokens)
        ]

    def encode(self, text: str, language: str | None = None) -> list[int]:
        """The target for normalised text: with a language, its tag and a space come first."""
        ids = self.ids
        symbols = _LONG_OR_SINGLE.findall(text) if LONG_SOUNDS[0] in ids else text
        letters = [ids[symbol] if symbol in ids else self._stand_in(symbol) for symbol in symbols]
        return [ids[tag(language)], self.space, *letters] if language else letters

    def _stand_in(self, letter: str) -> int:
        unaccented = unicodedata.normalize("NFKD", letter)[0]
        return self.ids.get(unaccented, self.ids.get(unaccented.upper(), self.unknown))
