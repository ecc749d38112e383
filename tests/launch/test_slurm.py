import shutil
import subprocess

import pytest
import torch

from tests.support import ROOT, jsonl, last_step, losses, same_weights, wait_for
from tests.support.processes import run_ranks
from tests.support.slurm import PATH, local_slurm, why_not

pytestmark = pytest.mark.xdist_group("slurm")
TRAIN = ROOT / "launch/train.sh"
TWO_NODES = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=1", "--gres=none"]
ONE_TASK = ["--cpus-per-task=1", "--gres=none"]


@pytest.fixture(scope="module")
def cluster():
    if reason := why_not():
        pytest.skip(reason)
    with local_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.cancel_all()


def log(folder, job):
    return (folder / f"slurm-{job}.out").read_text()


def test_a_job_comes_back_from_every_preemption(slurm, shards, tmp_path):
    recipe = ["tiny", f"data.shards={shards}", "train.max_steps=120", "train.batch_size=2", "train.log_every_steps=1"]
    recipe += ["model.dropout=0.1", "train.precision=bf16-mixed", "probe.every_steps=20"]
    run, job = tmp_path / "runs/tiny", slurm.submit(tmp_path, *TWO_NODES, TRAIN, *recipe)

    def preempt(grace):
        slurm.call("scontrol", "update", "partition=low", f"GraceTime={grace}")
        slurm.submit(tmp_path, "--partition=high", "--nodes=2", "--exclusive", "--wrap=true")

    for restarts, blow in enumerate(
        [lambda: preempt(10), lambda: preempt(0), lambda: slurm.call("scontrol", "requeue", job)], 1
    ):
        reached = last_step(run)
        wait_for(lambda reached=reached: last_step(run) > reached)
        blow()
        wait_for(
            lambda restarts=restarts: (
                slurm.field(job, "Restarts") == str(restarts) and slurm.field(job, "JobState") == "PENDING"
            ),
            pause=0.2,
        )
    assert slurm.ending(job) == "COMPLETED"
    assert log(tmp_path, job).count("Resuming after") == 3
    run_ranks(2, "train", *recipe, f"run.dir={tmp_path}/unbroken")
    assert losses(run) == losses(tmp_path / "unbroken")
    assert same_weights(run, tmp_path / "unbroken")
    assert {(row["world_size"], row["precision"]) for row in jsonl(run / "metrics.jsonl")} == {(2, "bf16-mixed")}


def test_a_job_comes_back_from_its_time_limit_and_scancel_stays_cancelled(slurm, shards, tmp_path):
    recipe = [
        "tiny",
        f"data.shards={shards}",
        "train.max_steps=100000",
        "train.batch_size=1",
        "train.log_every_steps=1",
    ]
    run, job = (
        tmp_path / "runs/tiny",
        slurm.submit(tmp_path, *ONE_TASK, "--time=2", TRAIN, *recipe, "checkpoint.every_steps=0"),
    )
    wait_for(lambda: slurm.field(job, "Restarts") == "1" and slurm.field(job, "JobState") == "PENDING", pause=0.2)
    slurm.call("scontrol", "update", f"job={job}", "TimeLimit=60")
    reached = last_step(run)
    wait_for(lambda: last_step(run) > reached)
    slurm.call("scancel", job)
    assert slurm.ending(job) == "CANCELLED"
    slurm.drain()
    assert slurm.field(job, "Restarts") == "1"
    assert torch.load(run / "checkpoints/last.ckpt", weights_only=True)["global_step"] == last_step(run) > reached


def test_a_bare_job_says_how_to_make_its_shards_and_is_not_requeued(slurm, tmp_path):
    job = slurm.submit(tmp_path, TRAIN)
    assert (slurm.ending(job), slurm.field(job, "Restarts")) == ("FAILED", "0")
    assert "ethio pack waxal --out shards" in log(tmp_path, job)


@pytest.mark.parametrize(
    ("flags", "tasks"), [([], 1), (["--nodes=2", "--gres=gpu:2"], 4), (["--gres=gpu:2", "--ntasks-per-node=1"], 1)]
)
def test_there_is_one_task_for_each_gpu(slurm, tmp_path, monkeypatch, flags, tasks):
    (tmp_path / "ethio").write_text('#!/bin/sh\necho "task of $SLURM_STEP_NUM_TASKS"\n')
    (tmp_path / "ethio").chmod(0o755)
    (tmp_path / "site.env").write_text(f"PATH={tmp_path}:$PATH\n")
    monkeypatch.setitem(slurm.env, "ETHIO_SITE_ENV", str(tmp_path / "site.env"))
    job = slurm.submit(tmp_path, *flags, TRAIN)
    assert slurm.ending(job) == "COMPLETED"
    assert log(tmp_path, job).count(f"task of {tasks}") == tasks


def test_the_study_lists_its_jobs_and_submits_only_what_is_missing(slurm, shards, tmp_path):
    def sweep(*arguments):
        command = [
            ROOT / "launch/sweep.sh",
            "--tiny",
            "--waxal",
            shards,
            *arguments,
            "train.max_steps=2",
            "--",
            *ONE_TASK,
        ]
        return [line.split()[0] for line in slurm.call(*command, cwd=tmp_path).splitlines()]

    assert sweep("--dry-run") == ["train"] * 15 + ["evaluate"] * 23 + ["report"]
    assert sweep("--dry-run", "--lr-grid").count("train") == 31
    assert not list(tmp_path.iterdir())
    assert sweep("--best") == ["train", "train", "evaluate", "evaluate", "report"]
    assert sweep("--best") == []
    slurm.drain()
    assert "best,w2v-bert" in (tmp_path / "study/report/paired-tests.csv").read_text()
    assert sweep("--best") == []
    shutil.rmtree(tmp_path / "study/results/best-waxal")
    assert sweep("--best", "--dry-run") == ["evaluate", "report"]


@pytest.mark.skipif(not shutil.which("shellcheck", path=PATH), reason="shellcheck is not installed")
def test_the_scripts_are_clean():
    scripts = [*ROOT.glob("launch/*.sh"), *ROOT.glob("scripts/*.sh"), ROOT / ".ci/run"]
    subprocess.run([shutil.which("shellcheck", path=PATH), "--external-sources", *scripts], check=True, cwd=ROOT)
