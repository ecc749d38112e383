"""Transcripts as text, JSONL and subtitles."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ethio_lightning.decode.transcript import Transcript, Word
from ethio_lightning.files import json_line

SUFFIXES = {"text": ".txt", "jsonl": ".jsonl", "srt": ".srt", "vtt": ".vtt"}
LINE_CHARACTERS, CUE_SECONDS = 42, 7.0
_PAUSE_SECONDS, _SHORTEST_CUE_SECONDS, _LINGER_SECONDS = 0.8, 1.0, 0.3
_SENTENCE_ENDS = tuple("።፧.?!")


def _lines(words: Sequence[Word]) -> list[str]:
    """One line, or the two that are most even."""
    texts = [word.text for word in words]
    if len(" ".join(texts)) <= LINE_CHARACTERS or len(texts) == 1:
        return [" ".join(texts)]
    splits = ([" ".join(texts[:cut]), " ".join(texts[cut:])] for cut in range(1, len(texts)))
    return min(splits, key=lambda lines: max(map(len, lines)))


def _starts_a_cue(cue: Sequence[Word], word: Word) -> bool:
    return (
        word.start - cue[-1].end > _PAUSE_SECONDS
        or cue[-1].text.endswith(_SENTENCE_ENDS)
        or word.end - cue[0].start > CUE_SECONDS - _LINGER_SECONDS
        or max(map(len, _lines([*cue, word]))) > LINE_CHARACTERS
    )


def cues(transcript: Transcript) -> Iterator[tuple[float, float, list[str]]]:
    groups: list[list[Word]] = []
    for word in transcript.words:
        if not groups or _starts_a_cue(groups[-1], word):
            groups.append([])
        groups[-1].append(word)
    for group, following in zip(groups, [*groups[1:], None], strict=False):
        end = max(group[-1].end + _LINGER_SECONDS, group[0].start + _SHORTEST_CUE_SECONDS)
        yield group[0].start, min(end, following[0].start) if following else end, _lines(group)


def _timestamp(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}{point}{milliseconds:03d}"


def _subtitles(transcript: Transcript, kind: str) -> str:
    point, blocks = ("," if kind == "srt" else "."), ([] if kind == "srt" else ["WEBVTT\n\n"])
    for number, (start, end, lines) in enumerate(cues(transcript), 1):
        text = "\n".join(lines)
        # SRT has no escapes, and players read <...> and {...} as markup.
        text = text.translate(str.maketrans("<>{}", "‹›()")) if kind == "srt" else html.escape(text, quote=False)
        blocks.append(f"{number}\n{_timestamp(start, point)} --> {_timestamp(end, point)}\n{text}\n\n")
    return "".join(blocks)


def render(transcript: Transcript, kind: str, audio: str) -> str:
    if kind == "text":
        return transcript.text + "\n"
    if kind != "jsonl":
        return _subtitles(transcript, kind)
    segments = [
        {"start": segment.start, "end": segment.end, "language": segment.language, "text": segment.text}
        for segment in transcript.segments
    ]
    words = [asdict(word) for word in transcript.words]
    return json_line(
        {"audio": audio, "text": transcript.text, "language": transcript.language, "segments": segments, "words": words}
    )
