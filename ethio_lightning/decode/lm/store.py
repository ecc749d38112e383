"""An LM folder: for each language, a folder of arrays that are mapped rather than read, and `lm.json`."""

import hashlib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ethio_lightning.decode.lm.ngram import ARRAYS, NGram
from ethio_lightning.errors import EthioError, first_line, require_format
from ethio_lightning.files import Json, digest, read_json, replacing, sha256, write_json
from ethio_lightning.text import faithful

FORMAT_VERSION = 1
DESCRIPTION = "lm.json"


@dataclass(frozen=True)
class Weights:
    lm: float = 0.8
    letter_bonus: float = 1.5
    """Added for each letter and space, against the LM's liking for short texts."""


def _sentence_hashes(sentences: Iterable[str]) -> np.ndarray:
    return np.frombuffer(
        b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in sentences), np.uint64
    )


class LanguageModels:
    def __init__(self, folder: Path) -> None:
        if not (folder / DESCRIPTION).exists():
            raise EthioError(f"There is no language model in {folder}. Make one with `ethio lm TEXT --out {folder}`.")
        self.folder, self.description = folder, read_json(folder / DESCRIPTION)
        require_format(self.description.get("format_version"), FORMAT_VERSION, folder / DESCRIPTION)
        self.languages: dict[str, Json] = self.description["languages"]
        self.models = {
            code: NGram(entry["alphabet"], *(self._array(code, name) for name in ARRAYS))
            for code, entry in self.languages.items()
        }
        self.weights = {code: Weights(**entry["weights"]) for code, entry in self.languages.items()}

    def _array(self, code: str, name: str) -> np.ndarray:
        try:
            return np.asarray(np.load(self.folder / code / f"{name}.npy", mmap_mode="r"))
        except (ValueError, EOFError, OSError) as error:
            raise EthioError(
                f"The language model in {self.folder} is damaged ({first_line(error)}). Build it again."
            ) from error

    @property
    def digest(self) -> str:
        return digest(self.description)

    def count_known(self, sentences: Iterable[str], language: str) -> int:
        """How many of these raw sentences were in the text that the language's model was built from."""
        if language not in self.languages:
            return 0
        hashes = _sentence_hashes(faithful.for_scoring(sentence, language) for sentence in sentences)
        return int(np.isin(hashes, self._array(language, "sentences")).sum())

    def store_weights(self, language: str, weights: Weights, tuning: Json) -> None:
        self.languages[language] |= {"weights": vars(weights), "tuning": tuning}
        write_json(self.folder / DESCRIPTION, self.description)


def add_language(folder: Path, language: str, model: NGram, sentences: list[str], order: int) -> None:
    path = folder / DESCRIPTION
    description: Json = read_json(path) if path.exists() else {"format_version": FORMAT_VERSION, "languages": {}}
    # One that `lm.json` does not list is what a kill left.
    shutil.rmtree(folder / language, ignore_errors=True)
    with replacing(folder / language) as draft:
        draft.mkdir()
        for name in ARRAYS:
            np.save(draft / f"{name}.npy", getattr(model, name))
        np.save(draft / "sentences.npy", np.unique(_sentence_hashes(sentences)))
        contents = digest([sha256(file) for file in sorted(draft.iterdir())])
    entry = {"order": order, "alphabet": model.alphabet, "sha256": contents, "weights": vars(Weights()), "tuning": None}
    description["languages"][language] = entry
    write_json(path, description)
