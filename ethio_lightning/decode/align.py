"""`ethio pack --align`: cutting a long recording and its one transcript into clips."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.data.audio import UnreadableAudioError, stream_audio
from ethio_lightning.data.record import Record
from ethio_lightning.decode.backend import LogProbabilities
from ethio_lightning.decode.recognizer import Recognizer
from ethio_lightning.decode.search import force, greedy
from ethio_lightning.decode.windows import windows
from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json, digest, read_json, sha256, write_json
from ethio_lightning.progress import Bar
from ethio_lightning.text import faithful

LONGEST_CLIP, LONGEST_RECORDING = 30, 4 * 3600
MOST_CER = 0.5
"""A clip whose words differ more than this from what the model heard there is set aside."""
_PREFERRED_CLIP, _MARGIN, _LONG_GAP = 12.0, 0.3, 2.5
_ANCHOR_LETTERS = 8
_MOST_CELLS = 200_000_000


@dataclass(frozen=True)
class _Heard:
    scores: LogProbabilities
    times: np.ndarray
    """Of each frame. Silent stretches have no frames."""
    text: str
    """The greedy transcript as token ids, one character each."""
    frames: list[int]
    """Of each character of `text`."""
    seconds: float


def _as_text(tokens: Sequence[int]) -> str:
    return "".join(map(chr, tokens))


class Aligner:
    def __init__(self, model: str, cache: Path) -> None:
        self.model, self.cache = model, cache

    @cached_property
    def recognizer(self) -> Recognizer:
        return Recognizer.load(self.model)

    @cached_property
    def _model_digest(self) -> str:
        return digest(self.recognizer.describe())

    def cut(self, records: list[Record]) -> list[Record]:
        clips: list[Record] = []
        with Bar("Aligning", len(records)) as bar:
            for record in records:
                pieces = (
                    self._pieces(record) if not record.problem and record.end is None and not record.start else None
                )
                for number, piece in enumerate(pieces or (), 1):
                    row = record.row | {"id": f"{record.row['id']}-{number:04d}", "text": piece["text"]}
                    clips.append(
                        replace(record, row=row, start=piece["start"], end=piece["end"], problem=piece["problem"])
                    )
                clips += [] if pieces else [record]
                bar.advance()
        return clips

    def _pieces(self, record: Record) -> list[Json] | None:
        """None for a recording that is short enough already, or that packing will reject."""
        assert isinstance(record.audio, Path)
        try:
            lengths = accumulate(map(len, stream_audio(record.audio)))
            if not any(length > LONGEST_CLIP * SAMPLE_RATE for length in lengths):
                return None
            kept = self.cache / f"aligned-{digest([sha256(record.audio), record.row['text'], self._model_digest])}.json"
            if not kept.exists():
                write_json(kept, {"pieces": list(self._align(record, self._hear(record.audio)))})
        except UnreadableAudioError:
            return None
        return list(read_json(kept)["pieces"])

    def _hear(self, audio: Path) -> _Heard:
        samples = sum(map(len, stream_audio(audio)))
        if samples > LONGEST_RECORDING * SAMPLE_RATE:
            raise EthioError(
                f"{audio} is longer than the limit of {LONGEST_RECORDING // 3600} hours for alignment. Split it."
            )
        backend = self.recognizer.backend
        vocabulary = backend.vocabulary
        pieces, times = [np.empty((0, len(vocabulary.tokens)), np.float32)], [np.empty(0)]
        for _, window, scores in self.recognizer.hear(enumerate(windows(stream_audio(audio), LONGEST_CLIP))):
            at = window.start + backend.frame_seconds * np.arange(len(scores))
            owned = (window.owns[0] <= at) & (at < window.owns[1])
            # A window opens with a language tag, which the transcript does not have; nor need a space be heard there.
            scores[:, vocabulary.blank] = np.logaddexp.reduce(
                scores[:, [vocabulary.blank, vocabulary.space, *vocabulary.languages]], axis=1
            )
            scores[:, [vocabulary.space, *vocabulary.languages]] = -1e4
            pieces.append(scores[owned])
            times.append(at[owned])
        joined = np.concatenate(pieces)
        emissions = greedy(joined, vocabulary.blank)
        text, frames = _as_text([token for token, _, _ in emissions]), [first for _, first, _ in emissions]
        return _Heard(joined, np.concatenate(times), text, frames, samples / SAMPLE_RATE)

    def _letter_frames(self, letters: str, heard: _Heard) -> np.ndarray:
        """Each letter's frame, or -1.

        Runs that the model heard exactly are anchors; between them the letters are forced.
        """
        frames = np.full(len(letters), -1)
        runs = [
            run for run in Levenshtein.opcodes(letters, heard.text).as_matching_blocks() if run.size >= _ANCHOR_LETTERS
        ]
        for run in runs:
            frames[run.a : run.a + run.size] = heard.frames[run.b : run.b + run.size]
        anchors = [-1, *np.flatnonzero(frames >= 0).tolist(), len(letters)]
        for before, after in pairwise(anchors):
            first = frames[before] + 1 if before >= 0 else 0
            end = frames[after] if after < len(letters) else len(heard.scores)
            if after - before > 1 and (after - before) * (end - first) < _MOST_CELLS:
                tokens = list(map(ord, letters[before + 1 : after]))
                if emissions := force(heard.scores[first:end], tokens, self.recognizer.backend.vocabulary.blank):
                    frames[before + 1 : after] = [first + emission.first_frame for emission in emissions]
        return frames

    def _align(self, record: Record, heard: _Heard) -> Iterator[Json]:
        vocabulary = self.recognizer.backend.vocabulary
        words: list[str] = []
        spellings: list[str] = []
        for word in record.row["text"].replace("፡፡", "።").replace("፡", "፡ ").split():
            spelling = _as_text(vocabulary.encode(faithful.for_scoring(word, "").replace(" ", "")))
            # A mark that stands alone has no sound, and goes with its neighbour.
            if words and not (spelling and spellings[-1]):
                words[-1], spellings[-1] = f"{words[-1]} {word}", spellings[-1] + spelling
            else:
                words.append(word)
                spellings.append(spelling)
        if not any(spellings):
            yield {"text": record.row["text"], "start": 0.0, "end": None, "problem": "it has no words to align"}
            return
        frames = self._letter_frames("".join(spellings), heard)
        ends = list(accumulate(map(len, spellings)))
        spans = [frames[end - len(spelling) : end] for spelling, end in zip(spellings, ends, strict=True)]
        times = [(heard.times[span[0]], heard.times[span[-1]] + 0.04) if span.min() >= 0 else None for span in spans]
        for first, end in _groups(times):
            piece: Json = {"text": " ".join(words[first:end]), "start": 0.0, "end": None, "problem": None}
            if (opening := times[first]) is None or (closing := times[end - 1]) is None:
                yield piece | {"problem": "its words do not align: the recording has no room for them there"}
                continue
            before = next((span[1] for span in reversed(times[:first]) if span), -math.inf)
            after = next((span[0] for span in times[end:] if span), math.inf)
            start = max(opening[0] - _MARGIN, (before + opening[0]) / 2, 0)
            stop = min(closing[1] + _MARGIN, (closing[1] + after) / 2, heard.seconds)
            within = np.searchsorted(heard.frames, np.searchsorted(heard.times, [start, stop]))
            said = "".join(spellings[first:end])
            error = Levenshtein.distance(said, heard.text[within[0] : within[1]]) / len(said)
            if error > MOST_CER or stop - start > LONGEST_CLIP:
                piece["problem"] = (
                    f"its words do not align: at {start:.0f} s the model hears other letters ({error:.0%} differ)"
                )
            yield piece | {"start": round(float(start), 3), "end": round(float(stop), 3)}


def _groups(times: Sequence[tuple[float, float] | None]) -> Iterator[tuple[int, int]]:
    """Ranges of words. A range is cut at its longest pause until it is short and has no long gap."""
    edges = [index for index in range(1, len(times)) if (times[index] is None) != (times[index - 1] is None)]
    pending = list(pairwise([0, *edges, len(times)]))[::-1]
    while pending:
        first, end = pending.pop()
        spans = [span for span in times[first:end] if span]
        gaps = np.array([following[0] - span[1] for span, following in pairwise(spans)])
        if len(spans) < 2 or (spans[-1][1] - spans[0][0] <= _PREFERRED_CLIP and gaps.max() < _LONG_GAP):
            yield first, end
        else:
            # Among equal pauses, the one nearest the middle.
            cut = first + 1 + int((gaps - 0.02 * np.abs(np.linspace(-1, 1, len(gaps)))).argmax())
            pending += [(cut, end), (first, cut)]
