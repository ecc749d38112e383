"""Training throughput: `ethio train` beside stock Transformers, on the same weights and the same step's clips."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.timing import CONTENDER, ETHIO, Timing, contest, run, self_timed
from ethio_lightning.files import Json, read_log

PEERS = {"published": "Published recipe", "tuned": "Tuned stock", "allocator": "Tuned stock and allocator"}
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4294967296", "MALLOC_TRIM_THRESHOLD_": "17179869184"}


def compare_training(
    title: str, recipe: Sequence[str], peers: Sequence[str], repeats: int, steps: int = 1, *, on_gpu: bool = False
) -> tuple[float, float]:
    """Our median seconds for `steps` steps, after as many to warm up, and the seconds of audio in them."""
    rows: list[Json] = []

    def ours() -> Timing:
        with tempfile.TemporaryDirectory() as folder:
            settings = [f"run.dir={folder}", f"train.stop_at_step={2 * steps}", "train.log_every_steps=1"]
            whole = run(*ETHIO, "train", *recipe, *settings, "train.devices=1")
            rows[:] = read_log(Path(folder, "metrics.jsonl"))
        seconds = sum(row["train/step_seconds"] for row in rows[steps:])
        return Timing(seconds, rows[-1]["train/peak_memory_gb"] if on_gpu else whole.peak_gb)

    def stock(kind: str) -> Timing:
        env = _ALLOCATOR if kind == "allocator" else {}
        return self_timed(*CONTENDER, "train", kind, steps + 1, 2 * steps, *recipe, env=env)

    seconds = contest(title, {"ethio train": ours} | {PEERS[kind]: partial(stock, kind) for kind in peers}, repeats)
    audio = sum(row["train/audio_seconds"] for row in rows[steps:])
    print(
        f"\nOn {audio:,.0f} s of audio, ours runs at {audio / seconds:,.1f}x real time in {rows[-1]['precision']}. "
        f"Its first step took {rows[0]['train/step_seconds']:.1f} s."
    )
    return seconds, audio


def print_share_of_limit(layers: int, seconds: float, audio: float, clips: int) -> None:
    """For w2v-BERT at full width, with its adapter. Training costs three times the forward pass."""
    attention = 2 * 1024 * 50 * audio / clips
    per_frame = layers * (23 * 1024**2 + attention) + (24 * 1024**2 + attention / 2) / 2
    tflop, limit = 6 * per_frame * 50 * audio / 1e12, 1 / self_timed(*CONTENDER, "matrix_products").seconds
    print(
        f"That is {tflop / seconds:.2f} TFLOP/s, {tflop / seconds / limit:.0%} of the {limit:.2f} that large "
        "products reach here."
    )
