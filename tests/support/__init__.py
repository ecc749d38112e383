import csv
import io
import socket
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest
import soundfile

from ethio_lightning.data import DEMO_CORPUS
from ethio_lightning.files import read_log

ROOT = Path(__file__).parents[2]
OUTSIDE_DATA = ROOT.parent / "shared" / "data"
needs_outside_data = pytest.mark.skipif(
    not OUTSIDE_DATA.is_dir(), reason="the reference data is not beside the checkout"
)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@cache
def _demo_rows(split):
    rows = pq.read_table(DEMO_CORPUS / f"{split}-00000.parquet").to_pylist()
    return sorted(rows, key=lambda row: (row["id"][-1], row["speaker_id"]))


def demo_clips(split, count):
    """Rows of a plain manifest, with `audio` as Opus bytes. The languages come in turn."""
    return [
        {"id": row["id"], "audio": row["audio"]["bytes"], "text": row["transcription"], "language": row["language"]}
        | {"speaker": row["speaker_id"], "gender": row["gender"], "split": split}
        for row in _demo_rows(split)[:count]
    ]


def samples_of(clip):
    return soundfile.read(io.BytesIO(clip["audio"]), dtype="float32")[0]


def wav(samples, rate=16000, kind="WAV"):
    soundfile.write(content := io.BytesIO(), samples, rate, format=kind)
    return content.getvalue()


def write_table(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_manifest(folder, clips):
    (folder / "audio").mkdir(parents=True)
    for clip in clips:
        (folder / "audio" / f"{clip['id']}.opus").write_bytes(clip["audio"])
    return write_table(folder / "manifest.csv", [clip | {"audio": f"audio/{clip['id']}.opus"} for clip in clips])


def jsonl(path):
    return list(read_log(path))


def losses(run):
    return [(row["step"], row["train/loss"]) for row in jsonl(run / "metrics.jsonl")]


def last_step(run):
    return max((step for step, _ in losses(run)), default=0)


def weights(run):
    import torch

    return torch.load(run / "checkpoints" / "last.ckpt", weights_only=True)["state_dict"]


def same_weights(first, second):
    theirs = weights(second)
    return all(tensor.equal(theirs[name]) for name, tensor in weights(first).items())


def wait_for(condition, seconds=240, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
