import json
import os
import signal
from pathlib import Path

from tests.support import jsonl, last_step, wait_for
from tests.support.processes import Command
from tests.support.servers import Wandb, offline_history, serving

SETTINGS = ["train.max_steps=60", "train.batch_size=1", "probe.every_steps=20", "checkpoint.every_steps=10"]


def online(address, tmp_path):
    return {"WANDB_BASE_URL": address, "WANDB_API_KEY": "0" * 40, "WANDB_CONFIG_DIR": str(tmp_path)}


def test_three_attempts_sync_as_one_run(tiny, tmp_path):
    run, arguments = tmp_path / "run", tiny(*SETTINGS, "wandb.mode=offline")
    for step, number in [(5, signal.SIGTERM), (15, signal.SIGUSR1), (33, signal.SIGKILL)]:
        command = Command(*arguments)
        wait_for(lambda step=step: last_step(run) >= step)
        command.send(number)
        command.wait()
    Command(*arguments).succeeds()
    attempts = set(run.rglob("*.wandb"))
    Command("sync", run, "--offline").succeeds()
    (synced,) = set(run.rglob("*.wandb")) - attempts
    assert {path.name for path in attempts} == {synced.name}
    for history in (offline_history(synced), offline_history(max(attempts))):
        assert [(row["trainer/global_step"], row["train/loss"]) for row in history] == [
            (row["step"], row["train/loss"]) for row in jsonl(run / "metrics.jsonl")
        ]
        probes = [row for row in history if {"probe/lid_accuracy", "probe/wer_latin", "probe/wer_geez"} <= row.keys()]
        assert [row["_step"] for row in probes] == [20, 40, 60]
        assert any(key.startswith("probe/transcripts") for key in probes[0])


def test_online_a_restart_keeps_the_id_and_sends_no_step_twice(tiny, tmp_path):
    server, run = Wandb(), tmp_path / "run"
    with serving(server) as address:
        env, arguments = online(address, tmp_path), tiny("train.max_steps=12", "checkpoint.every_steps=0")
        Command(*arguments, "train.stop_at_step=3", env=env).succeeds()
        earlier = (run / "checkpoints/last.ckpt").read_bytes()
        Command(*arguments, "train.stop_at_step=8", env=env).succeeds()
        # As after a kill: W&B has steps that the checkpoint lacks.
        (run / "checkpoints/last.ckpt").write_bytes(earlier)
        Command(*arguments, env=env).succeeds()
        assert "got 0 steps" in Command("sync", run, env=env).succeeds().out
    identity = json.loads((run / "run.json").read_text())["wandb_id"]
    assert {name: [row["_step"] for row in rows] for name, rows in server.history.items()} == {
        identity: list(range(1, 13))
    }


def test_killing_wandb_does_not_stop_training(tiny, tmp_path):
    run = tmp_path / "run"
    command = Command(*tiny("train.max_steps=100000", "train.batch_size=1", "wandb.mode=offline"))
    wait_for(lambda: list(run.rglob("*.wandb")))
    started_at = last_step(run)
    wait_for(lambda: last_step(run) > started_at + 20)
    assert "W&B is off" not in (command.log / "err").read_text()
    children = [
        int(pid)
        for path in Path(f"/proc/{command.process.pid}/task").glob("*/children")
        for pid in path.read_text().split()
    ]
    assert children
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    killed_at = last_step(run)
    wait_for(lambda: last_step(run) > killed_at + 20)
    command.send(signal.SIGTERM)
    assert "with everything saved" in command.wait(60).err


def test_without_a_key_there_is_no_prompt(ethio, tiny, tmp_path):
    assert "wandb login" in ethio(*tiny("wandb.mode=online")).err
    ethio("sync", tmp_path / "run", fails="wandb login")
    assert not (tmp_path / "run/wandb").exists()
