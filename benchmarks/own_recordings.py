"""`python -m benchmarks.own_recordings MODEL MANIFEST [PART...]`: the figures of docs/accuracy.md for users' own audio.

MANIFEST is a TSV of one language with train, validation and test splits, and MODEL was trained on it.
"""

import argparse
import csv
import json
import tempfile
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
import torch
from torchaudio import functional

from benchmarks.timing import ETHIO, run
from ethio_lightning.data.audio import read_audio
from ethio_lightning.data.shards import Shards
from ethio_lightning.files import Json, read_json, read_log, write_jsonl
from ethio_lightning.score.summary import score_rows


@dataclass(frozen=True)
class Trial:
    model: Path
    rows: list[Json]
    folder: Path

    def split(self, name: str) -> list[Json]:
        return [row for row in self.rows if row["split"] == name]

    def pack(self, name: str, rows: list[Json]) -> Path:
        write_jsonl(self.folder / f"{name}.jsonl", rows)
        run(*ETHIO, "pack", self.folder / f"{name}.jsonl", "--out", self.folder / name)
        return self.folder / name

    def evaluate(self, model: Path, shards: Path, *flags: str) -> tuple[float, list[Json]]:
        run(*ETHIO, "evaluate", model, shards, "--out", out := Path(tempfile.mkdtemp(dir=self.folder)), *flags)
        return 100 * read_json(out / "scores.json")["paper"]["micro_cer"], list(read_log(out / "rows.jsonl"))

    def join(self, name: str, rows: list[Json]) -> Path:
        with soundfile.SoundFile(self.folder / name, "w", 16000, 1) as file:
            for row in rows:
                file.write(read_audio(Path(row["audio"])))
        return self.folder / name


def _lasting(rows: list[Json], seconds: float) -> list[Json]:
    chosen, remaining = [], cycle(rows)
    while seconds > 0:
        chosen.append(next(remaining))
        seconds -= soundfile.info(chosen[-1]["audio"]).duration
    return chosen


def _cer(rows: list[Json], hypothesis: str) -> float:
    whole = {
        "language": rows[0]["language"],
        "reference": " ".join(row["text"] for row in rows),
        "hypothesis": hypothesis,
    }
    return 100 * score_rows([whole])["paper"]["micro_cer"]


def _telephone_corpora(trial: Trial) -> tuple[Path, Path]:
    """A mobile call (8 kHz, 300 to 3,400 Hz, noise 15 dB down, the GSM codec), and clean clips to mix in."""
    rows, random = [], np.random.default_rng(0)
    for row in [*_lasting(trial.split("train")[::5], 900), *trial.split("validation")[::3], *trial.split("test")]:
        narrow = functional.resample(torch.from_numpy(read_audio(Path(row["audio"]))), 16000, 8000)
        for _ in range(3):
            narrow = functional.lowpass_biquad(functional.highpass_biquad(narrow, 8000, 300), 8000, 3400)
        noisy = narrow.numpy() + random.normal(0, float(narrow.std()) * 10 ** (-15 / 20), len(narrow))
        soundfile.write(path := trial.folder / f"{row['id']}.wav", noisy.clip(-1, 1), 8000, "GSM610")
        rows.append(row | {"audio": str(path)})
    clean = [*trial.split("train")[1::5], *trial.split("validation")[1::3], *trial.split("test")]
    return trial.pack("phone", rows), trial.pack("clean", clean)


def telephone(trial: Trial) -> None:
    phone, clean = _telephone_corpora(trial)
    before = trial.evaluate(trial.model, phone)[0]
    settings = [
        f"model.encoder={trial.model}",
        f"data.shards={phone},{clean}",
        "data.weights=1,1",
        f"run.dir={trial.folder}/run",
    ]
    taken = run(*ETHIO, "train", "adapt", *settings).seconds
    after, kept = (trial.evaluate(trial.folder / "run/model", shards)[0] for shards in (phone, clean))
    print(
        f"Telephone CER {before:.2f} before and {after:.2f} after {taken:.0f} s of adapting; "
        f"clean CER after it {kept:.2f}"
    )


def alignment(trial: Trial) -> None:
    rows = trial.split("test")[:60]
    recording = trial.join("call.flac", rows)
    recording.with_suffix(".txt").write_text(text := " ".join(row["text"] for row in rows))
    flags = ["--language", rows[0]["language"], "--split", "train", "--align", trial.model]
    taken = run(*ETHIO, "pack", recording, *flags, "--out", trial.folder / "aligned").seconds
    clips = [clip for clip in Shards(trial.folder / "aligned").require("train") if clip["samples"]]
    once = " ".join(clip["text"] for clip in clips).split() == text.split()
    print(
        f"Aligned in {taken:.0f} s: {len(clips)} clips of up to "
        f"{max(clip['samples'] for clip in clips) / 16000:.1f} s; every word once: {once}"
    )


def hour(trial: Trial) -> None:
    for minutes in (5, 60):
        rows = _lasting(trial.split("test"), 60 * minutes)
        timing = run(*ETHIO, "transcribe", trial.model, trial.join(f"{minutes}.flac", rows), "--format", "jsonl")
        cer = _cer(rows, json.loads(timing.output)["text"])
        print(
            f"{minutes} minutes: {timing.seconds:.0f} s, peak {1000 * timing.peak_gb:.0f} MB, CER {cer:.2f}", flush=True
        )


def onnx(trial: Trial) -> None:
    shards, texts = trial.pack("held-out", trial.split("validation")), []
    run(*ETHIO, "export", trial.model, "--onnx", trial.folder / "onnx", "--shards", shards)
    for name, model, precision in [
        ("torch", trial.model, "fp32"),
        *(("ONNX", trial.folder / "onnx", kind) for kind in ("fp32", "int8")),
    ]:
        cer, rows = trial.evaluate(
            model, shards, "--split", "validation", "--precision", precision, "--latency-clips", "1000"
        )
        texts.append([row["hypothesis"] for row in rows])
        print(
            f"{name} {precision}: CER {cer:.2f}, {sum(row['seconds'] for row in rows):.0f} s, same text: "
            f"{texts[-1] == texts[0]}",
            flush=True,
        )


def audit(trial: Trial) -> None:
    rows = trial.split("test")
    swapped = np.random.default_rng(0).choice(len(rows), 20, replace=False).tolist()
    texts = dict(zip(swapped, [rows[index]["text"] for index in np.roll(swapped, 1)], strict=True))
    shards = trial.pack("swapped", [row | {"text": texts.get(index, row["text"])} for index, row in enumerate(rows)])
    worst = {line.split("\t")[0] for line in run(*ETHIO, "audit", shards, "--model", trial.model).output.splitlines()}
    print(
        f"{sum(rows[index]['id'] in worst for index in swapped)} of 20 swapped transcripts are among the "
        f"worst 30 of {len(rows)}"
    )


def main() -> None:
    parts = {part.__name__: part for part in (alignment, audit, onnx, hour, telephone)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.own_recordings", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("parts", nargs="*", choices=parts, help="default: all")
    options = parser.parse_args()
    listed = csv.DictReader(options.manifest.read_text().splitlines(), delimiter="\t")
    rows = [row | {"audio": str(options.manifest.absolute().parent / row["audio"])} for row in listed]
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Trial(options.model.absolute(), rows, Path(folder)))


if __name__ == "__main__":
    main()
