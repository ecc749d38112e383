"""What `evaluate` needs of a system, and running one over clips."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from statistics import fmean
from typing import Protocol

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.data.record import STORAGE_FIELDS
from ethio_lightning.data.shards import DamagedClipError, Shards
from ethio_lightning.decode.backend import Samples
from ethio_lightning.decode.recognizer import Recognizer
from ethio_lightning.errors import first_line
from ethio_lightning.files import Json
from ethio_lightning.threads import ahead

type Clip = tuple[Shards, Json]

_NOT_IN_ROWS = {*STORAGE_FIELDS, "text", "split"} - {"audio_sha256"}


@dataclass(frozen=True)
class Hypothesis:
    text: str = ""
    language: str | None = None
    status: str = "ok"
    reason: str | None = None
    confidence: float | None = None


class System(Protocol):
    batch_seconds: int
    batches_at_once: int
    identifies_language: bool

    def transcribe(self, clips: Sequence[Samples], languages: Sequence[str]) -> list[Hypothesis]:
        """`languages` are the true ones, for the baselines that must be told."""

    def describe(self) -> Json: ...


class CtcSystem:
    """Our models and the released Ethio-ASR ones. They are never told the language."""

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer = recognizer
        self.batch_seconds, self.batches_at_once = recognizer.backend.batch_seconds, recognizer.backend.batches_at_once
        self.languages = set(recognizer.backend.vocabulary.languages.values())
        self.identifies_language = bool(self.languages)

    def transcribe(self, clips: Sequence[Samples], languages: Sequence[str]) -> list[Hypothesis]:
        return [
            Hypothesis(
                transcript.text,
                transcript.language,
                "unsupported" if self.languages and language not in self.languages else "ok",
                confidence=round(fmean(word.confidence for word in transcript.words), 3) if transcript.words else None,
            )
            for transcript, language in zip(self.recognizer.transcribe_many(clips), languages, strict=True)
        ]

    def describe(self) -> Json:
        return self.recognizer.describe()


def reference_row(shards: Shards, clip: Json) -> Json:
    """What a result's row takes from the corpus."""
    row = {"id": clip["id"], "language": clip["language"], "reference": clip["text"], "hypothesis": ""}
    row |= {name: value for name, value in clip.items() if name not in _NOT_IN_ROWS}
    return row | {"duration": clip["samples"] and clip["samples"] / SAMPLE_RATE, "capture": shards.manifest["capture"]}


def _answer(system: System, clips: Sequence[Samples], languages: Sequence[str]) -> list[Hypothesis]:
    """A clip that the model itself cannot take fails alone.

    A fault of the machine stops the run, which can go on later.
    """
    try:
        return system.transcribe(clips, languages)
    except (ValueError, IndexError) as error:
        if len(clips) == 1:
            return [Hypothesis(status="failed", reason=first_line(error))]
        return [_answer(system, [clip], [language])[0] for clip, language in zip(clips, languages, strict=True)]


def _batches(clips: Iterable[Clip], seconds: int) -> Iterator[list[Clip]]:
    batch: list[Clip] = []
    for clip in clips:
        batch.append(clip)
        if sum(row["samples"] or 0 for _, row in batch) >= seconds * SAMPLE_RATE:
            yield batch
            batch = []
    if batch:
        yield batch


def _run_batch(system: System, batch: list[Clip], *, timed: bool = False) -> list[Json]:
    rows = [reference_row(*clip) for clip in batch]
    answers, audio = {}, {}
    for position, (shards, clip) in enumerate(batch):
        try:
            if clip["samples"] is None:
                raise DamagedClipError("It was rejected when packed; rejected.jsonl says why.")
            audio[position] = shards.read(clip)
        except DamagedClipError as error:
            answers[position] = Hypothesis(status="unreadable", reason=str(error))
    if audio:
        started = time.perf_counter()
        heard = _answer(system, list(audio.values()), [rows[position]["language"] for position in audio])
        answers |= zip(audio, heard, strict=True)
        if timed and len(batch) == 1 and (heard[0].text or heard[0].status == "ok"):
            rows[0]["seconds"] = round(time.perf_counter() - started, 4)
    for position, row in enumerate(rows):
        answer = answers[position]
        row |= {"hypothesis": answer.text, "status": answer.status}
        row |= {"predicted_language": answer.language} if system.identifies_language else {}
        row |= {name: value for name in ("reason", "confidence") if (value := getattr(answer, name)) is not None}
    return rows


def run_system(system: System, clips: Iterable[Clip], timed_alone: int = 0) -> Generator[list[Json]]:
    """Exactly one row for each clip, a batch at a time. A clip that ran alone has its `seconds`."""
    clips, cold, others = iter(clips), True, system.batches_at_once - 1
    alone, batches = ([clip] for clip in islice(clips, timed_alone)), _batches(clips, system.batch_seconds)
    for batch in alone if others else chain(alone, batches):
        rows = _run_batch(system, batch, timed=True)
        if cold and "seconds" in rows[0]:
            rows[0]["cold"], cold = True, False
        yield rows
    if others:
        yield from ahead(partial(_run_batch, system), batches, ThreadPoolExecutor(others + 1, "batch"), others)
