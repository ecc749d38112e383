"""Other people's models as systems: each is a small adapter from clips to text. They are told the true language."""

import json
from collections.abc import Sequence
from itertools import batched, chain, groupby, islice
from pathlib import Path
from typing import Any, override

import torch
import transformers

from ethio_lightning import hub
from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.decode.backend import Samples
from ethio_lightning.decode.recognizer import Recognizer
from ethio_lightning.decode.windows import windows
from ethio_lightning.evaluate.system import Hypothesis
from ethio_lightning.files import Json
from ethio_lightning.model import store
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.model.device import DTYPES, device_and_precision
from ethio_lightning.model.inference import TorchBackend, describe


class _Baseline:
    batch_seconds, batches_at_once = 0, 1
    identifies_language = False
    stock: Any

    def __init__(self, folder: Path, device: str, precision: str) -> None:
        self.folder = folder
        self.device, self.precision = device_and_precision(device, precision)

    def describe(self) -> Json:
        return describe(self.folder, self.stock, self.device, self.precision) | {
            "decoder": "greedy",
            "lm_digest": "none",
        }


class _Generating(_Baseline):
    """A model that writes a token at a time, up to its own maximum.

    A row that reaches it is marked, and still scored.
    """

    window_seconds = 30
    windows_at_once = 1
    max_tokens: int

    def __init__(self, folder: Path, device: str, precision: str) -> None:
        super().__init__(folder, device, precision)
        with store.loading(folder):
            self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            self.stock = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder, dtype=DTYPES[self.precision])
        self.stock.to(self.device).eval()

    def language_options(self, language: str) -> tuple[Json | None, bool]:
        """What to tell `generate`, or None if it cannot run; and whether the model has the language."""
        raise NotImplementedError

    @torch.no_grad()
    def _generate(self, clips: Sequence[Samples], options: Json) -> list[tuple[str, bool]]:
        """Each clip's text, and whether it was cut off."""
        inputs = self.processor.feature_extractor(list(clips), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        sequences = self.stock.generate(
            **inputs.to(self.device, self.stock.dtype),
            **options,
            max_length=self.max_tokens,
            max_new_tokens=None,
            num_beams=1,
            do_sample=False,
        )
        texts = self.processor.tokenizer.batch_decode(sequences, skip_special_tokens=True)
        end = self.stock.generation_config.eos_token_id
        return [(text.strip(), end not in tokens[1:]) for text, tokens in zip(texts, sequences.tolist(), strict=True)]

    def transcribe(self, clips: Sequence[Samples], languages: Sequence[str]) -> list[Hypothesis]:
        answers = []
        for language, group in groupby(zip(clips, languages, strict=True), lambda pair: pair[1]):
            options, supported = self.language_options(language)
            cut = [
                [window.samples for window in windows([clip], self.window_seconds, overlap=False)] for clip, _ in group
            ]
            if options is None:
                answers += [Hypothesis(status="unsupported")] * len(cut)
                continue
            batches = batched(chain.from_iterable(cut), self.windows_at_once, strict=False)
            written = (found for batch in batches for found in self._generate(batch, options))
            for pieces in cut:
                texts, truncated = zip(*islice(written, len(pieces)), strict=True)
                status = "unsupported" if not supported else "truncated" if any(truncated) else "ok"
                answers.append(Hypothesis(" ".join(texts), status=status))
        return answers

    @override
    def describe(self) -> Json:
        return super().describe() | {"max_tokens": self.max_tokens}


class Whisper(_Generating):
    # Every window is padded to 30 s, alone or not, so its batch does not change what it hears.
    batch_seconds, windows_at_once = 180, 24

    def __init__(self, folder: Path, device: str, precision: str) -> None:
        super().__init__(folder, device, precision)
        self.max_tokens = self.stock.config.max_target_positions

    @override
    def language_options(self, language: str) -> tuple[Json | None, bool]:
        import pycountry

        token = f"<|{getattr(pycountry.languages.get(alpha_3=language), 'alpha_2', language)}|>"
        known = getattr(self.stock.generation_config, "lang_to_id", {})
        # As in the paper, it also runs on a language that it lacks, and guesses one.
        options: Json = {"force_unique_generate_call": True} | ({"task": "transcribe"} if known else {})
        return options | ({"language": token} if token in known else {}), token in known


class Seamless(_Generating):
    def __init__(self, folder: Path, device: str, precision: str) -> None:
        super().__init__(folder, device, precision)
        self.max_tokens = self.stock.config.max_position_embeddings

    @override
    def language_options(self, language: str) -> tuple[Json | None, bool]:
        code = {"orm": "gaz"}.get(language, language)
        supported = code in getattr(self.stock.generation_config, "text_decoder_lang_to_code_id", {})
        return {"tgt_lang": code} if supported else None, supported


class Mms(_Baseline):
    """MMS with an adapter and a vocabulary for each language."""

    def __init__(self, name: str, languages: Sequence[str], device: str, precision: str) -> None:
        super().__init__(hub.model_folder(name, languages), device, precision)
        self.languages = json.loads((self.folder / "vocab.json").read_bytes()).keys()
        self.stock = store.read_stock(self.folder, store.read_config(self.folder)).to(self.device)
        self.extractor = store.read_extractor(self.folder)
        self._loaded: tuple[str, Recognizer] | None = None

    def recognizer(self, language: str) -> Recognizer:
        if self._loaded is None or self._loaded[0] != language:
            # After `from_pretrained`, never through it: there the English adapter has overwritten the one asked for.
            with store.loading(self.folder):
                self.stock.load_adapter(language, local_files_only=True, use_safetensors=True)
            vocabulary = store.read_vocabulary(self.folder, self.stock.config, target_lang=language)
            model = AcousticModel(self.stock, self.extractor, vocabulary).eval()
            self._loaded = language, Recognizer(TorchBackend(model, self.precision))
        return self._loaded[1]

    def transcribe(self, clips: Sequence[Samples], languages: Sequence[str]) -> list[Hypothesis]:
        return [
            Hypothesis(self.recognizer(code).transcribe(clip).text)
            if code in self.languages
            else Hypothesis(status="unsupported")
            for clip, code in zip(clips, languages, strict=True)
        ]
