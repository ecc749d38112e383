"""`ethio demo`: pack, train, evaluate and report, offline."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ethio_lightning.config import load_config
from ethio_lightning.data import DEMO_CORPUS
from ethio_lightning.data.pack import pack
from ethio_lightning.evaluate.run import Request, evaluate
from ethio_lightning.progress import say
from ethio_lightning.report.build import build_report
from ethio_lightning.report.study import Study
from ethio_lightning.score.display import percent, scores_text


def run_demo(out: Path, overrides: Sequence[str]) -> None:
    shards, run, result = out / "shards", out / "run", out / "result"
    tracking = "offline" if os.environ.get("WANDB_MODE") == "offline" else "disabled"
    config = load_config("tiny", ["train.devices=1", f"wandb.mode={tracking}", *overrides])
    config = replace(config, data=replace(config.data, shards=[str(shards)]), run=replace(config.run, dir=str(run)))
    say("1/4 Packing the bundled corpus of synthetic speech")
    pack(str(DEMO_CORPUS), shards, synthetic=True)
    say("2/4 Training a tiny model from random weights")
    from ethio_lightning.train.run import train

    train(config)
    say("3/4 Evaluating it on unseen voices and unseen sentences")
    scores = evaluate(Request(str(run / "model"), shards, result, name="tiny"))
    assert scores
    say("4/4 Writing the report")
    page = build_report(Study.read([run, result, shards]), out / "report")
    found = scores["paper"]
    print(f"\n{scores_text(scores)}\n")
    print(
        "On synthetic speech from unseen voices, "
        f"the tiny model names the language of {percent(found['lid_accuracy'])}% "
        f"of clips, and transcribes the five languages with a WER of {percent(found['micro_wer'])}% (paper policy)."
    )
    print(f"Open {page}")
