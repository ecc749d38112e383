"""`python -m benchmarks.gpu`: check a card and measure it, with no download. Without a GPU it runs at toy size."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import torch

from benchmarks import corpora
from benchmarks.timing import ETHIO, run
from benchmarks.training import compare_training, print_share_of_limit
from ethio_lightning.config import ModelConfig
from ethio_lightning.data.shards import Shards
from ethio_lightning.files import read_log
from ethio_lightning.model.build import build_model
from ethio_lightning.model.device import autocast, choose_device, choose_precision, device_name
from ethio_lightning.model.packed import Packed

_TOLERANCES = {"32-true": 2e-3, "bf16-mixed": 0.1, "16-mixed": 0.1}


def verdict(passed: bool, finding: str) -> bool:
    print(f"{'ok  ' if passed else 'FAIL'}  {finding}", flush=True)
    return passed


def parity(encoder: str, shards: Shards, device: torch.device, precision: str) -> bool:
    """Our batch, in `precision`, against stock in fp32 on each clip alone."""
    model = build_model(ModelConfig(encoder, layers=2, adapter="mms" not in encoder, dropout=0.0), 0, [], []).to(device)
    clips, target = [shards.read(row) for row in shards.require("train")[:4]], [409, 0, 30, 30, 31]
    with autocast(device, precision):
        logits = model(Packed.join([model.inputs(clip) for clip in clips]).to(device))
        loss = model.losses(logits, [target] * len(clips)).mean()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    ours = logits.values.detach(), torch.nn.utils.parameters_to_vector(torch.autograd.grad(loss, weights))
    outputs = []
    for clip in clips:
        inputs = model.encoder.extractor(clip, sampling_rate=16000, return_tensors="pt").to(device)
        outputs.append(model.stock(**inputs, labels=torch.tensor([target], device=device)))
        (outputs[-1].loss / len(clips)).backward()
    stock = (
        torch.cat([output.logits[0].detach() for output in outputs]),
        torch.cat([weight.grad.flatten() for weight in weights]),
    )
    errors = [float((mine - theirs).norm() / theirs.norm()) for mine, theirs in zip(ours, stock, strict=True)]
    return verdict(
        max(errors) < _TOLERANCES[precision],
        f"{encoder} in {precision}: logits off by {errors[0]:.1e}, gradients by {errors[1]:.1e}",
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


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "--shards", type=Path, help="with a train split; by default 64 clips of WAXAL's lengths are made"
    )
    options, device = parser.parse_args(), choose_device()
    on_gpu = device.type == "cuda"
    print(
        f"{device_name(device)}, torch {torch.__version__}"
        + ("" if on_gpu else ". No GPU: toy size, and no figure counts.")
    )
    torch.backends.cudnn.allow_tf32 = False
    encoders = ("random-w2v-bert", "random-mms-300m") if on_gpu else ("random-tiny", "random-tiny-mms")
    precisions = list(dict.fromkeys([choose_precision("bf16-mixed", device), "16-mixed"]))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shards = options.shards or corpora.write_shards(
            folder, corpora.lengths(64) / (1 if on_gpu else 12) + 0.5, "train"
        )
        passed = [
            parity(encoder, Shards(shards), device, precision)
            for encoder in encoders
            for precision in ("32-true", *precisions)
        ]
        recipe = ["w2v-bert", f"data.shards={shards.absolute()}", f"model.encoder={encoders[0]}", "wandb.mode=disabled"]
        short = [
            *recipe,
            "model.layers=2",
            "train.max_steps=24",
            "train.batch_size=2",
            "train.lr=3e-4",
            "train.devices=1",
        ]
        short += ["train.deterministic=true", "train.log_every_steps=1", "checkpoint.every_steps=5"]
        passed += [learns(short, folder / precision, precision) for precision in precisions]
        passed.append(resumes(short, folder / precisions[0], folder / "killed", precisions[0]))
        torch.cuda.empty_cache()
        for peer in ("published", "tuned") if on_gpu else ("published",):
            try:
                measured = compare_training(
                    f"Training {encoders[0]}, 32 clips", recipe, [peer], 2 if on_gpu else 1, on_gpu=on_gpu
                )
            except RuntimeError as error:
                if "benchmarks.contenders" not in str(error) or "out of memory" not in str(error):
                    raise
                print(f"\nThe {peer} peer does not fit on this card.")
            else:
                if on_gpu:
                    print_share_of_limit(24, *measured, 32)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
