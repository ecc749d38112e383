"""Real processes, killed, frozen and starved of disk."""

import math
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.support import free_port, jsonl, last_step, losses, same_weights, wait_for, weights
from tests.support.processes import Command, ranks, run_ranks

BUSY = ["model.dropout=0.1", "checkpoint.every_steps=2", "probe.every_steps=5", "validate.every_steps=10"]
PLAIN = [
    "model.dropout=0",
    "augment.time_masking=0",
    "augment.channel_masking=0",
    "probe.every_steps=2",
    "train.lr=1e-4",
]


def scores(run):
    return [
        {key: value for key, value in row.items() if key.startswith(("probe", "validation"))}
        for row in jsonl(run / "metrics.jsonl")
    ]


def test_twenty_kills_change_nothing(tiny, tmp_path):
    settings, run, chance = [*BUSY, "train.max_steps=120", "train.batch_size=2"], tmp_path / "run", random.Random(0)
    Command(*tiny(*settings, name="unbroken")).succeeds()
    draft, inside_a_save = run / "checkpoints/.last.ckpt.draft", 0
    for kill in range(20):
        reached = last_step(run)
        draft.unlink(missing_ok=True)
        command = Command(*tiny(*settings), env={"TMPDIR": "/dev/shm"})
        if kill % 3:
            wait_for(lambda reached=reached: last_step(run) > reached)
            time.sleep(chance.uniform(0, 0.1))
        else:
            wait_for(draft.exists, pause=0.0005)
        command.send(signal.SIGKILL)
        assert command.wait().status == -signal.SIGKILL
        inside_a_save += draft.exists()
    assert inside_a_save
    Command(*tiny(*settings)).succeeds()
    assert losses(run) == losses(tmp_path / "unbroken")
    assert scores(run) == scores(tmp_path / "unbroken")
    assert same_weights(run, tmp_path / "unbroken")
    assert (run / "model/model.safetensors").read_bytes() == (
        tmp_path / "unbroken/model/model.safetensors"
    ).read_bytes()


def signal_in_validation():
    from ethio_lightning.train.probe import Validation

    decode = Validation.decode
    Validation.decode = lambda *arguments: signal.raise_signal(signal.SIGTERM) or decode(*arguments)


def signal_in_start_up():
    from ethio_lightning.train import run

    open_shards = run.open_shards
    run.open_shards = lambda config: signal.raise_signal(int(os.environ["SIGNAL"])) or open_shards(config)


def signal_in_a_save():
    save = torch.save
    torch.save = lambda *arguments: os.kill(os.getpid(), signal.SIGTERM) or save(*arguments)


def test_a_signal_in_start_up_a_save_or_the_last_validation_loses_nothing(tiny, tmp_path):
    settings, run, marker = [*BUSY, "train.max_steps=10"], tmp_path / "run", tmp_path / "marker"
    Command(*tiny(*settings, name="unbroken")).succeeds()
    for prepare, number, steps in [
        (signal_in_start_up, signal.SIGTERM, {0}),
        (signal_in_start_up, signal.SIGUSR1, {1}),
        (signal_in_a_save, 0, range(2, 10)),
        (signal_in_validation, 0, {10}),
    ]:
        Command(
            *tiny(*settings), env={"ETHIO_REQUEUE_MARKER": str(marker), "SIGNAL": str(int(number))}, prepare=prepare
        ).succeeds()
        marker.unlink()
        assert last_step(run) in steps
    assert not (run / "finished").exists()
    Command(*tiny(*settings)).succeeds()
    assert (losses(run), scores(run)) == (losses(tmp_path / "unbroken"), scores(tmp_path / "unbroken"))


def test_three_ranks_signalled_apart_save_one_step_and_resume_exactly(tiny, tmp_path):
    settings = [
        *BUSY,
        "train.max_steps=24",
        "model.layerdrop=0.2",
        "train.checkpointed_layers=1",
        "train.micro_batch_seconds=2",
    ]
    run_ranks(3, *tiny(*settings, name="unbroken"))
    job = ranks(3, *tiny(*settings))
    wait_for(lambda: last_step(tmp_path / "run") >= 3)
    job[2].send(signal.SIGTERM)
    time.sleep(0.1)
    job[1].send(signal.SIGUSR1)
    assert "Stopped after step" in job[0].wait().err
    assert last_step(tmp_path / "run") < 24
    run_ranks(3, *tiny(*settings))
    assert losses(tmp_path / "run") == losses(tmp_path / "unbroken")
    assert same_weights(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.parametrize(
    "overrides",
    [["train.batch_size=2"], ["train.batch_size=5", "train.micro_batch_seconds=2", "train.shard_optimizer=true"]],
)
def test_a_run_moves_from_two_ranks_to_one_to_three(ethio, tiny, tmp_path, overrides):
    """On one shard; with fewer clips than ranks in a step, and in the validation split."""
    settings = [*PLAIN, *overrides, "data.languages=amh"]
    ethio(*tiny(*settings, name="alone"))
    for count, stop in [(2, 2), (1, 4), (3, 6)]:
        run_ranks(count, *tiny(*settings, f"train.stop_at_step={stop}"))
    moved, alone = (jsonl(tmp_path / name / "metrics.jsonl") for name in ("run", "alone"))
    assert [row["world_size"] for row in moved] == [2, 2, 1, 1, 3, 3]
    for key in ("train/loss", "train/grad_norm", "train/audio_seconds", "probe/cer", "validation/score"):
        assert [row.get(key, 0) for row in moved] == pytest.approx([row.get(key, 0) for row in alone], rel=1e-4)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "alone"), atol=1e-4, rtol=0)


def poison_one_rank():
    from ethio_lightning.train.module import CtcModule

    loss = CtcModule.loss
    CtcModule.loss = lambda self, batch, draws: loss(self, batch, draws) * (math.nan if draws[:2] == (5, 1) else 1)


def test_every_rank_skips_one_ranks_bad_gradient(tiny, tmp_path):
    for command in ranks(2, *tiny("train.compress_gradients=true", "model.trained_layers=1"), prepare=poison_one_rank):
        command.succeeds()
    assert [row["train/skipped_steps"] for row in jsonl(tmp_path / "run/metrics.jsonl")] == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize("launcher", ["torchrun", "none"])
def test_two_ranks_in_bf16(tiny, tmp_path, launcher):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, *(torchrun if launcher == "torchrun" else []), "-m", "ethio_lightning"]
    subprocess.run([*command, *tiny("train.precision=bf16-mixed", "train.devices=2")], check=True, timeout=240)
    assert {(row["world_size"], row["precision"]) for row in jsonl(tmp_path / "run/metrics.jsonl")} == {
        (2, "bf16-mixed")
    }


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "another rank died"), (signal.SIGSTOP, "another rank was silent")]
)
def test_a_dead_or_frozen_rank_ends_the_job_with_its_cause(tiny, tmp_path, number, cause):
    job = ranks(
        2,
        *tiny("train.max_steps=100000", "train.timeout_seconds=12"),
        env={"ETHIO_REQUEUE_MARKER": str(tmp_path / "marker")},
    )
    wait_for(lambda: last_step(tmp_path / "run"))
    job[1].send(number)
    outcome = job[0].wait(90)
    job[1].send(signal.SIGKILL)
    assert outcome.status == 1
    assert cause in outcome.err
    assert not (tmp_path / "marker").exists()


def test_a_live_job_holds_its_folder_and_saves_by_the_clock(ethio, tiny, tmp_path):
    settings = [
        "train.max_steps=100000",
        "checkpoint.every_steps=0",
        "checkpoint.every_minutes=0.005",
        "validate.every_steps=0",
    ]
    first = Command(*tiny(*settings), env={"SLURM_JOB_ID": "77"})
    wait_for((tmp_path / "run/checkpoints/last.ckpt").exists)
    ethio(*tiny(*settings), fails="in use by Slurm job 77")
    first.send(signal.SIGKILL)
    first.wait()
    assert "Resuming" in ethio(*tiny(*settings, "train.stop_at_step=1")).err


def test_a_full_or_unwritable_disk_spares_the_last_checkpoint(ethio, tiny, tmp_path):
    ethio(*tiny("train.stop_at_step=2"))
    checkpoint = tmp_path / "run/checkpoints/last.ckpt"
    before = checkpoint.read_bytes()
    full = Command(*tiny("train.stop_at_step=4"), file_limit=len(before) // 2).wait()
    assert full.status == 1
    assert f"Cannot write {checkpoint}: File too large" in full.err
    assert "Traceback" not in full.err
    assert [path.name for path in checkpoint.parent.iterdir()] == ["last.ckpt"]
    checkpoint.parent.chmod(0o555)
    unwritable = Command(*tiny("train.stop_at_step=4"), prepare=obey_permissions).wait()
    checkpoint.parent.chmod(0o755)
    assert f"Cannot write {checkpoint}: Permission denied" in unwritable.err
    assert checkpoint.read_bytes() == before
    ethio(*tiny())
    assert [step for step, _ in losses(tmp_path / "run")] == [1, 2, 3, 4, 5, 6]


def obey_permissions():
    """Give up root's right to write anywhere."""
    import ctypes

    version_3 = (ctypes.c_uint32 * 2)(0x20080522, 0)
    assert ctypes.CDLL(None).capset(version_3, (ctypes.c_uint32 * 6)()) == 0


def count_replaced_bytes():
    """As a cloud drive does, whose bin keeps every file that was replaced."""
    replace = Path.replace

    def counted(draft, target):
        with Path(os.environ["BYTES_LOG"]).open("a") as log:
            print(sum(file.stat().st_size for file in [draft, *draft.rglob("*")]), file=log)
        return replace(draft, target)

    Path.replace = counted


def test_adapt_writes_few_files_and_still_resumes(tiny, babbler, tmp_path):
    settings = [f"model.encoder={babbler}", "train.max_steps=200", "train.max_epochs=null", "train.batch_size=1"]
    run, log = tmp_path / "run", tmp_path / "bytes"

    def start():
        return Command(*tiny(*settings, recipe="adapt"), env={"BYTES_LOG": str(log)}, prepare=count_replaced_bytes)

    first = start()
    wait_for(lambda: last_step(run) > 105)
    first.send(signal.SIGTERM)
    first.wait()
    assert "Resuming after step 1" in start().succeeds().err
    assert [step for step, _ in losses(run)] == list(range(1, 201))
    kept = sum(file.stat().st_size for file in run.rglob("*"))
    assert sum(map(int, log.read_text().split())) < 2.1 * kept
