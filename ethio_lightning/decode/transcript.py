"""What recognition gives. Times are seconds from the start of the recording."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Word:
    text: str
    start: float
    end: float
    confidence: float
    """The model's probability for the word's least certain letter."""


@dataclass(frozen=True)
class Segment:
    """A stretch of speech that the model heard at once."""

    words: tuple[Word, ...]
    language: str | None
    start: float
    end: float

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


@dataclass(frozen=True)
class Transcript:
    segments: tuple[Segment, ...]

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    @property
    def language(self) -> str | None:
        """The language heard for longest, or None where the model named none."""
        seconds: Counter[str] = Counter()
        for segment in self.segments:
            if segment.language:
                seconds[segment.language] += round(1000 * (segment.end - segment.start))
        return max(seconds, key=seconds.__getitem__, default=None)
