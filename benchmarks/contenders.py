"""What is timed in a process of its own: `python -m benchmarks.contenders NAME ARGUMENT...`.

Each prints its seconds last.
"""

import io
import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

import soundfile

MICRO_BATCH = 8
_MICRO_BATCHES_ON_A_GPU = [16, 8, 4, 2, 1]
"""Tuned stock gets the faster of the two largest that fit."""


def train(kind: str, first: str, last: str, recipe: str, *overrides: str) -> None:
    """Stock Transformers on some steps' clips, with every advantage: a plain loop, features ready, clips sorted."""
    import torch

    from ethio_lightning.config import load_config
    from ethio_lightning.data.plan import StepPlan
    from ethio_lightning.model.build import build_model
    from ethio_lightning.model.device import DTYPES, choose_device, choose_precision
    from ethio_lightning.train.corpus import Corpus, open_shards

    config = load_config(recipe, overrides)
    device = choose_device(config.train.accelerator)
    dtype, on_gpu = DTYPES[choose_precision(config.train.precision, device)], device.type == "cuda"
    corpus, ours = Corpus(config, open_shards(config)), build_model(config.model, config.run.seed, [], [])
    stock, plan = ours.stock.to(device), StepPlan(corpus.lengths, config.train.batch_size, config.run.seed)
    stock.set_attn_implementation("sdpa")
    if kind == "published":
        stock.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(
        stock.parameters(), config.train.lr, (0.9, 0.98), weight_decay=0, fused=kind != "published" or None
    )

    def example(index: int) -> tuple[torch.Tensor, ...]:
        shards, place = corpus.clip(index)
        inputs = ours.inputs(shards.read(place))
        mask = (torch.arange(len(inputs.values)) < inputs.valid[0]).long()
        return inputs.values, mask, torch.tensor(corpus.target(ours, shards.read_row(place)))

    def padded(examples: Sequence[tuple[torch.Tensor, ...]]) -> dict[str, torch.Tensor]:
        fills = {stock.main_input_name: 0, "attention_mask": 0, "labels": -100}
        return {
            name: torch.nn.utils.rnn.pad_sequence(list(column), True, fill).to(device)
            for (name, fill), column in zip(fills.items(), zip(*examples, strict=True), strict=True)
        }

    def run_step(batches: list[dict]) -> float:
        started = time.perf_counter()
        for batch in batches:
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                loss = stock(**batch).loss / len(batches)
            loss.backward()
        torch.nn.utils.clip_grad_norm_(stock.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        return time.perf_counter() - started

    examples = [
        [example(index) for index in sorted(plan.clips(step), key=lambda index: -plan.lengths[index])]
        for step in range(int(first), int(last) + 1)
    ]

    def run_steps(size: int) -> tuple[float, ...]:
        steps = [[padded(group) for group in batched(clips, size, strict=False)] for clips in examples]
        if not on_gpu:
            # A heap that is kept must first grow to the largest batch. glibc's default keeps nothing.
            run_step(steps[0][:1] if kind == "allocator" else [padded(examples[0][-1:])])
            return (sum(map(run_step, steps)),)
        torch.cuda.reset_peak_memory_stats()
        # The first pass lets cuDNN plan for every shape.
        seconds = min(sum(map(run_step, steps)) for _ in range(2))
        return seconds, torch.cuda.max_memory_allocated() / 1e9

    found, sizes = [], [MICRO_BATCH]
    if kind != "published":
        # In fp32, and with nothing recomputed, eight clips would not fit in a CPU's 24 GB.
        sizes = _MICRO_BATCHES_ON_A_GPU if on_gpu else [MICRO_BATCH * 2 // dtype.itemsize]
    for size in sizes:
        with suppress(torch.OutOfMemoryError):
            found.append(run_steps(size))
        optimizer.zero_grad()
        if len(found) == 2:
            break
    print(*min(found, default=["nan"]))


def pauses(recipe: str, *overrides: str) -> None:
    """Ours: how long training stands still for a probe, once warm, and for a checkpoint."""
    import lightning

    from ethio_lightning.config import load_config
    from ethio_lightning.train.run import train

    moments = []

    class Clock(lightning.Callback):
        def on_train_batch_start(self, *_: Any) -> None:
            moments.append(time.perf_counter())
            if len(moments) == 11:
                print(moments[8] - moments[7], moments[10] - moments[9], flush=True)
                os._exit(0)

        def on_train_batch_end(self, *_: Any) -> None:
            moments.append(time.perf_counter())

    train(load_config(recipe, [*overrides, "probe.every_steps=2", "checkpoint.every_steps=5"]), callbacks=[Clock()])


def pipeline(model: str, folder: str, dtype: str, batch_size: str) -> None:
    """Model loading and decoding the files are not timed. The clips are sorted by length."""
    import transformers

    recognise = transformers.pipeline(
        "automatic-speech-recognition", model, **({} if dtype == "default" else {"dtype": dtype})
    )
    clips = sorted((soundfile.read(path, dtype="float32")[0] for path in Path(folder).glob("*.flac")), key=len)
    started = time.perf_counter()
    recognise(clips, batch_size=int(batch_size))
    print(time.perf_counter() - started)


def recognizer(model: str, folder: str, precision: str = "auto") -> None:
    """Ours, timed as `pipeline` is, but with decoding the files included."""
    from ethio_lightning import Recognizer

    loaded = Recognizer.load(model, precision=precision)
    started = time.perf_counter()
    loaded.transcribe_many(list(Path(folder).glob("*.flac")))
    print(time.perf_counter() - started)


def pack(manifest: str, out: str) -> None:
    """A plain loop of decode, resample and ShardWriter. Its imports are not timed."""
    import soxr
    import webdataset

    started = time.perf_counter()
    with webdataset.ShardWriter(f"{out}/%06d.tar", verbose=0) as writer:
        for number, line in enumerate(Path(manifest).read_text().splitlines()):
            row, flac = json.loads(line), io.BytesIO()
            samples, rate = soundfile.read(Path(manifest).parent / row["audio"], dtype="float32")
            soundfile.write(flac, soxr.resample(samples, rate, 16000), 16000, format="FLAC")
            writer.write({"__key__": f"{number:09d}", "flac": flac.getvalue(), "json": row})
    print(time.perf_counter() - started)


def matrix_products() -> None:
    """The seconds for a TFLOP of large products, at the best of many tries: this machine's limit."""
    import torch

    from ethio_lightning.model.device import DTYPES, device_and_precision

    device, precision = device_and_precision("auto", "auto")
    rows = 16384 if device.type == "cuda" else 1024
    left, right = (torch.randn(size, 4096, device=device).to(DTYPES[precision]) for size in (rows, rows))
    times = []
    for _ in range(30):
        started = time.perf_counter()
        (left @ right.T)[0, 0].item()
        times.append(time.perf_counter() - started)
    print(min(times) / (2 * rows * rows * 4096 / 1e12))


def loader(shards: str, steps: str) -> None:
    """Ours: reading, FLAC, filterbanks and targets, on one thread."""
    import torch

    setup = _set_up(shards)
    torch.set_num_threads(1)
    started = time.perf_counter()
    for number in range(1, int(steps) + 1):
        setup.data.load_step(number)
    print(time.perf_counter() - started)


def step_plan(shards: str, step: str) -> None:
    """Ours: from opening the index to knowing a step's clips."""
    import ethio_lightning.train.setup  # noqa: F401

    started = time.perf_counter()
    _set_up(shards).data.plan.clips(int(step))
    print(time.perf_counter() - started)


def load_lm(folder: str) -> None:
    from ethio_lightning.decode.lm.store import LanguageModels

    started = time.perf_counter()
    for model in LanguageModels(Path(folder)).models.values():
        model.step(model.start, model.symbol(" "))
    print(time.perf_counter() - started)


def _set_up(shards: str) -> Any:
    from ethio_lightning.config import load_config
    from ethio_lightning.train.corpus import open_shards
    from ethio_lightning.train.setup import Setup

    config = load_config("tiny", [f"data.shards={shards}", "train.batch_size=32"])
    return Setup.of(config, open_shards(config), {})


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
