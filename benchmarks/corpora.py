"""Clips of WAXAL's lengths, cut from the demo's synthetic speech. Speed does not depend on what is said."""

import io
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import soundfile
import soxr

from benchmarks.timing import ETHIO, run
from ethio_lightning.data import DEMO_CORPUS, SAMPLE_RATE
from ethio_lightning.files import read_log, write_jsonl


@cache
def _speech() -> tuple[np.ndarray, dict[str, list[str]]]:
    rows = pq.read_table(DEMO_CORPUS / "test-00000.parquet").to_pylist()
    samples = [soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")[0] for row in rows]
    words: dict[str, list[str]] = {}
    for row in rows:
        words.setdefault(row["language"], []).extend(row["transcription"].split())
    return np.concatenate(samples), words


def lengths(count: int, spread: str = "waxal") -> np.ndarray:
    """Seconds. `waxal` has a mean of 17 and runs from 1.2 to 42; in `even`, 9 to 26, the peers pad little."""
    random = np.random.default_rng(0)
    return random.uniform(9, 26, count) if spread == "even" else random.gamma(6, 17 / 6, count).clip(1.2, 41.9)


def sentence(seconds: float, random: np.random.Generator, language: str = "amh") -> str:
    return " ".join(random.choice(_speech()[1][language], max(1, round(1.7 * seconds))))


def write_corpus(folder: Path, seconds: np.ndarray, split: str, suffix: str = "flac", rate: int = SAMPLE_RATE) -> Path:
    """The manifest of a new corpus."""
    folder.mkdir(parents=True)
    speech, random, rows = _speech()[0], np.random.default_rng(0), []
    for number, length in enumerate(seconds):
        start = random.integers(len(speech) - int(length * SAMPLE_RATE))
        clip = speech[start : start + int(length * SAMPLE_RATE)]
        soundfile.write(folder / f"{number}.{suffix}", soxr.resample(clip, SAMPLE_RATE, rate), rate)
        rows.append(
            {"audio": f"{number}.{suffix}", "text": sentence(length, random), "language": "amh", "split": split}
        )
    write_jsonl(folder / "manifest.jsonl", rows)
    return folder / "manifest.jsonl"


def write_shards(folder: Path, seconds: np.ndarray, split: str, validation: int = 0) -> Path:
    """The first `validation` clips make a validation split as well."""
    rows = list(read_log(manifest := write_corpus(folder / "audio", seconds, split)))
    write_jsonl(manifest, rows + [row | {"split": "validation", "id": f"v{row['audio']}"} for row in rows[:validation]])
    run(*ETHIO, "pack", manifest, "--out", folder / "shards", "--synthetic")
    return folder / "shards"
