"""`Recognizer`: the one path from audio to text, for `transcribe`, `evaluate` and the probe."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.decode.backend import Backend, LogProbabilities, Samples, load_backend
from ethio_lightning.decode.lm.beam import WIDTH, Guide, beam_search
from ethio_lightning.decode.lm.store import LanguageModels, Weights
from ethio_lightning.decode.search import first_language, force, greedy, to_words
from ethio_lightning.decode.transcript import Segment, Transcript
from ethio_lightning.decode.windows import Window, is_silent, windows
from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json, digest
from ethio_lightning.text.languages import LANGUAGES, language_code, script_of_text

type Audio = str | os.PathLike[str] | bytes | np.ndarray

_IMPOSSIBLE = -1e4


def _blocks(audio: Audio) -> Iterator[Samples]:
    if isinstance(audio, np.ndarray):
        samples = audio / (np.iinfo(audio.dtype).max + 1) if audio.dtype.kind == "i" else audio
        if audio.ndim != 1 or audio.dtype.kind not in "if" or not np.isfinite(samples).all():
            raise EthioError("Samples must be one channel of finite numbers at 16 kHz. A file is converted for you.")
        yield samples.astype(np.float32, copy=False)
        return
    from ethio_lightning.data.audio import UnreadableAudioError, stream_audio

    try:
        yield from stream_audio(audio if isinstance(audio, bytes) else Path(audio))
    except UnreadableAudioError as error:
        raise EthioError(
            f"Cannot transcribe {'those bytes' if isinstance(audio, bytes) else audio}: {error}."
        ) from error


class Recognizer:
    def __init__(self, backend: Backend, lm: LanguageModels | None = None, terms: Sequence[str] = ()) -> None:
        self.backend, self.lm, self.terms = backend, lm, list(terms)
        self._guides: dict[str, Guide] = {}
        known = set(backend.vocabulary.languages.values())
        if lm and known and not known & lm.models.keys():
            raise EthioError(f"The LM is for {', '.join(lm.models)}, which the model does not have.")

    @classmethod
    def load(
        cls,
        model: str | Path,
        *,
        lm: str | Path | None = None,
        terms: Sequence[str] = (),
        device: str = "auto",
        precision: str = "auto",
    ) -> Self:
        """`model` is a folder or a hub id in Transformers' CTC format, or a folder from `ethio export --onnx`."""
        models = LanguageModels(Path(lm)) if lm else None
        return cls(load_backend(model, device, precision), models, [terms] if isinstance(terms, str) else terms)

    def describe(self) -> Json:
        decoder = f"beam search, {WIDTH} wide" if self.lm or self.terms else "greedy"
        decoder += f", terms {digest(sorted(self.terms))[:16]}" if self.terms else ""
        return self.backend.describe() | {"decoder": decoder, "lm_digest": self.lm.digest if self.lm else "none"}

    def transcribe(self, audio: Audio, language: str | None = None) -> Transcript:
        """`audio` is a file of any length, its bytes, or mono samples at 16 kHz. `language` overrules the model."""
        return self.transcribe_many([audio], language)[0]

    def transcribe_many(self, recordings: Sequence[Audio], language: str | None = None) -> list[Transcript]:
        forced = self.known_language(language)
        segments: list[list[Segment]] = [[] for _ in recordings]
        numbered = ((number, window) for number, audio in enumerate(recordings) for window in windows(_blocks(audio)))
        for number, window, scores in self.hear(numbered):
            segments[number].append(self.decode(window, scores, forced))
        return [Transcript(tuple(found)) for found in segments]

    def known_language(self, spelling: str | None) -> str | None:
        known = self.backend.vocabulary.languages.values()
        code = language_code(spelling) if spelling else None
        if code and known and code not in known:
            raise EthioError(f"The model has no {spelling}. It knows {', '.join(known)}.")
        return code

    def hear(self, numbered: Iterable[tuple[int, Window]]) -> Iterator[tuple[int, Window, LogProbabilities]]:
        """The log-probabilities of each window that is not silent, with as many run together as suits the backend."""
        waiting: list[tuple[int, Window]] = []

        def flush() -> Iterator[tuple[int, Window, LogProbabilities]]:
            scores = self.backend.log_probabilities([window.samples for _, window in waiting]) if waiting else []
            yield from ((*item, found) for item, found in zip(waiting, scores, strict=True))
            waiting.clear()

        for number, window in numbered:
            if not is_silent(window.samples):
                waiting.append((number, window))
                if sum(len(window.samples) for _, window in waiting) >= self.backend.batch_seconds * SAMPLE_RATE:
                    yield from flush()
        yield from flush()

    def _within_script(self, scores: LogProbabilities, language: str) -> LogProbabilities:
        if language not in LANGUAGES:
            return scores
        own = {None, LANGUAGES[language].script}
        foreign = [script_of_text(letters) not in own for letters in self.backend.vocabulary.spellings]
        return np.where(foreign, np.float32(_IMPOSSIBLE), scores)

    def _guide(self, language: str | None) -> Guide | None:
        """None where greedy decoding is all there is to do. With no language named, a lone LM is the one to use."""
        models, weights = (self.lm.models, self.lm.weights) if self.lm else ({}, {})
        code = language or (next(iter(models)) if len(models) == 1 else "")
        if code not in self._guides and (code in models or self.terms):
            vocabulary = self.backend.vocabulary
            self._guides[code] = Guide(vocabulary, code, models.get(code), weights.get(code, Weights()), self.terms)
        return self._guides.get(code)

    def decode(self, window: Window, scores: LogProbabilities, forced: str | None = None) -> Segment:
        vocabulary = self.backend.vocabulary
        scores = self._within_script(scores, forced) if forced else scores
        emissions = greedy(scores, vocabulary.blank)
        language = forced or first_language(emissions, vocabulary)
        if guide := self._guide(language):
            emissions = force(scores, beam_search(scores, vocabulary.blank, guide), vocabulary.blank)
        words = to_words(emissions, scores, vocabulary, window.start, self.backend.frame_seconds)
        first, last = window.owns
        owned = tuple(word for word in words if first <= (word.start + word.end) / 2 < last)
        end = window.start + len(window.samples) / SAMPLE_RATE
        return Segment(owned, language, round(max(window.start, first), 3), round(min(end, last), 3))
