"""`python -m benchmarks.gpu`: check a card and measure it, with no download. Without a GPU it runs at toy size."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks import corpora
from benchmarks.timing import CONTENDER, ETHIO, run
from benchmarks.training import compare_training, print_share_of_limit
from ethio_lightning.config import ModelConfig, ProbeConfig
from ethio_lightning.data.shards import Shards
from ethio_lightning.files import read_log
from ethio_lightning.model import gpu
from ethio_lightning.model.build import build_model
from ethio_lightning.model.device import autocast, choose_device, choose_precision, device_name
from ethio_lightning.model.packed import Packed

_EPOCH_STEPS = 16
"""Steps group clips by length, so only a whole epoch is a fair sample."""
_TOLERANCES = {"32-true": 2e-3, "bf16-mixed": 0.1, "16-mixed": 0.1}


def verdict(passed: bool, finding: str) -> bool:
    print(f"{'ok  ' if passed else 'FAIL'}  {finding}", flush=True)
    return passed


def parity(encoder: str, shards: Shards, device: torch.device, precision: str, *, compiled: bool = False) -> bool:
    """Our batch, in `precision`, against stock in fp32 on each clip alone."""
    model = build_model(ModelConfig(encoder, layers=2, adapter="mms" not in encoder, dropout=0.0), 0, [], []).to(device)
    if compiled:
        gpu.compile_layers(model.encoder.layers)
    clips, target = [shards.read(row) for row in shards.require("train")[:4]], [409, 0, 30, 30, 31]
    with autocast(device, precision):
        logits = model(Packed.join([model.inputs(clip) for clip in clips]).to(device))
        loss = model.losses(logits, [target] * len(clips)).mean()
    # Softmax ignores the keys' bias, so its gradient is rounding alone.
    weights = [
        weight
        for name, weight in model.named_parameters()
        if weight.requires_grad and not name.endswith(("linear_k.bias", "k_proj.bias"))
    ]
    ours, outputs = [logits.values.detach(), *torch.autograd.grad(loss, weights)], []
    for clip in clips:
        inputs = model.encoder.extractor(clip, sampling_rate=16000, return_tensors="pt").to(device)
        outputs.append(model.stock(**inputs, labels=torch.tensor([target], device=device)))
        (outputs[-1].loss / len(clips)).backward()
    stock = [torch.cat([output.logits[0].detach() for output in outputs]), *(weight.grad for weight in weights)]
    misses, norms = torch.tensor(
        [((mine - theirs).norm(), theirs.norm()) for mine, theirs in zip(ours, stock, strict=True)]
    ).T
    errors = [misses[0] / norms[0], misses[1:].norm() / norms[1:].norm(), (misses / norms)[1:].max()]
    return verdict(
        bool(max(errors[:2]) < _TOLERANCES[precision] and errors[2] < 5 * _TOLERANCES[precision]),
        f"{encoder} in {precision}{', compiled' * compiled}: "
        f"logits off by {errors[0]:.1e}, gradients by {errors[1]:.1e}, the worst weight's by {errors[2]:.1e}",
    )


def losses(folder: Path) -> list[float | None]:
    return [row["train/loss"] for row in read_log(folder / "metrics.jsonl")]


def learns(recipe: list[str], folder: Path, precision: str) -> bool:
    run(*ETHIO, "train", *recipe, f"run.dir={folder}", f"train.precision={precision}")
    first, *_, last = losses(folder)
    return verdict(bool(first and last and last < first), f"{precision} training: loss {first} to {last}")


def resumes(recipe: list[str], unbroken: Path, folder: Path, precision: str) -> bool:
    command = [*ETHIO, "train", *recipe, f"run.dir={folder}", f"train.precision={precision}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (folder / "checkpoints" / "last.ckpt").exists():
            time.sleep(0.01)
        process.kill()
    killed_at = len(losses(folder))
    run(*command)
    same = losses(folder) == losses(unbroken)
    return verdict(
        same and killed_at < len(losses(unbroken)), f"killed after step {killed_at} and resumed; same losses: {same}"
    )


def check(encoders: Sequence[str], recipe: list[str], shards: Path, folder: Path, device: torch.device) -> bool:
    torch.backends.cudnn.allow_tf32 = False
    precisions = list(dict.fromkeys([choose_precision("bf16-mixed", device), "16-mixed"]))
    short = [*recipe, "model.layers=2", "train.max_steps=24", "train.batch_size=2", "train.lr=3e-4", "train.devices=1"]
    short += ["data.shards=" + str(shards), "train.deterministic=true", "train.log_every_steps=1"]
    short += ["checkpoint.every_steps=5"]

    def trains(precision: str) -> bool:
        learned = learns(short, folder / precision, precision)
        return learned and resumes(short, folder / precision, folder / f"killed-{precision}", precision)

    with ThreadPoolExecutor(len(precisions)) as pool:
        training = pool.map(trains, precisions)
        passed = [parity(name, Shards(shards), device, kind) for name in encoders for kind in ("32-true", *precisions)]
        if gpu.has_kernels(device):
            passed += [parity(name, Shards(shards), device, precisions[0], compiled=True) for name in encoders]
        return all([*passed, *training])


def measure(recipe: list[str], folder: Path, peers: list[str], *, on_gpu: bool) -> None:
    steps = _EPOCH_STEPS if on_gpu else 1
    seconds, audio = compare_training(f"Training: {steps} steps of 32 clips", recipe, peers, 1, steps, on_gpu=on_gpu)
    if on_gpu:
        print_share_of_limit(24, seconds, audio, 32 * steps)
    timing = run(*CONTENDER, "pauses", *recipe, f"run.dir={folder / 'pauses'}", "train.devices=1")
    probe, save = map(float, timing.output.split())
    share = (probe / 100 + save / 800) / (seconds / steps)
    print(f"A probe holds training up for {probe:.2f} s and a save for {save:.2f} s: {share:.1%} at the paper's rates.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", choices=["check", "measure"])
    parser.add_argument("--peers", nargs="*", choices=["published", "tuned"], default=["tuned", "published"])
    options, device = parser.parse_args(), choose_device()
    on_gpu = device.type == "cuda"
    toy = "" if on_gpu else ". No GPU: toy size, and no figure counts."
    print(f"{device_name(device)}, torch {torch.__version__}{toy}", flush=True)
    print(f"Triton kernels and compiled layers: {'on' if gpu.has_kernels(device) else 'off'} ({gpu.SWITCH})")
    encoders = ("random-w2v-bert", "random-mms-300m") if on_gpu else ("random-tiny", "random-tiny-mms")
    recipe, passed = ["w2v-bert", f"model.encoder={encoders[0]}", "wandb.mode=disabled"], True
    with tempfile.TemporaryDirectory() as name:
        folder, seconds = Path(name), corpora.lengths(32 * _EPOCH_STEPS) if on_gpu else corpora.lengths(32) / 12 + 0.5
        if options.only != "measure":
            shards = corpora.write_shards(folder / "few", seconds[:16], "train")
            passed = check(encoders, recipe, shards, folder, device)
            torch.cuda.empty_cache()
        if options.only != "check":
            shards = corpora.write_shards(folder / "many", seconds, "train", ProbeConfig.clips or 0)
            measure([*recipe, f"data.shards={shards}"], folder, options.peers, on_gpu=on_gpu)
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
