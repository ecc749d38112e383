import json
import math
import subprocess
import sys
from collections import Counter

import lightning as L
import numpy as np
import pytest
import torch
import transformers

from ethio_lightning import Recognizer
from ethio_lightning.config import DEFAULTS, load_config, recipe_names
from ethio_lightning.data.plan import StepPlan
from ethio_lightning.data.shards import Shards
from ethio_lightning.errors import EthioError
from ethio_lightning.evaluate.system import CtcSystem, run_system
from ethio_lightning.model.build import build_model
from ethio_lightning.model.store import read_standing
from ethio_lightning.text.vocabulary import split_tags
from ethio_lightning.train.corpus import Corpus, open_shards
from ethio_lightning.train.run import train
from tests.support import ROOT, demo_clips, jsonl, losses, same_weights, samples_of, wav, weights, write_manifest

PLAIN = ["model.dropout=0", "augment.time_masking=0", "augment.channel_masking=0"]


def config_of(arguments):
    return load_config(arguments[1], arguments[2:])


class PoisonGradients(L.Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_after_backward(self, trainer, module):
        if trainer.global_step + 1 in self.steps:
            module.model.stock.lm_head.bias.grad[0] = math.nan


@pytest.mark.parametrize(("precision", "tolerance"), [("32-true", 1e-4), ("bf16-mixed", 0.03), ("16-mixed", 0.01)])
def test_training_follows_a_stock_loop_with_unfused_adamw(ethio, tiny, tmp_path, precision, tolerance):
    arguments = tiny(
        *PLAIN, f"train.precision={precision}", "train.max_steps=10", "train.micro_batch_seconds=4", "train.lr=1e-3"
    )
    ethio(*arguments)
    rows, config = jsonl(tmp_path / "run/metrics.jsonl"), config_of(arguments)
    corpus, ours = Corpus(config, open_shards(config)), build_model(config.model, 0, [], [])
    optimizer = torch.optim.AdamW(ours.stock.parameters(), 1e-3, (0.9, 0.98), weight_decay=0)
    schedule, plan, compared = (
        transformers.get_linear_schedule_with_warmup(optimizer, 1, 10),
        StepPlan(corpus.lengths, 4, 0),
        0,
    )
    for row in rows:
        total = 0
        for shards, place in map(corpus.clip, plan.clips(row["step"])):
            inputs = ours.encoder.extractor(shards.read(place), sampling_rate=16000, return_tensors="pt")
            total += ours.stock(**inputs, labels=torch.tensor([corpus.target(ours, shards.read_row(place))])).loss / 4
        total.backward()
        norm = torch.nn.utils.clip_grad_norm_(ours.stock.parameters(), 1.0)
        assert row["train/lr"] == pytest.approx(schedule.get_last_lr()[0])
        # fp16 skips its first steps, while the loss scale comes down.
        if row["train/grad_norm"] is not None:
            assert (row["train/loss"], row["train/grad_norm"]) == pytest.approx(
                (total.item(), norm.item()), rel=tolerance * 5
            )
            optimizer.step()
            compared += 1
        schedule.step()
        optimizer.zero_grad()
    assert compared >= 4


def test_the_probe_equals_evaluate_and_leaves_training_alone(ethio, tiny, shards, tmp_path):
    settings = ["train.lr=1e-5", "model.dropout=0.1", "train.precision=bf16"]
    modes = []

    class Watch(L.Callback):
        def on_train_batch_start(self, trainer, module, *_):
            modes.append(all(part.training for part in module.model.modules()))

    train(
        config_of(tiny(*settings, "probe.every_steps=2", "probe.clips=null", "validate.every_steps=0")),
        callbacks=[Watch()],
    )
    ethio(*tiny(*settings, "probe.every_steps=0", name="unprobed"))
    assert losses(tmp_path / "run") == losses(tmp_path / "unprobed")
    assert modes == [True] * 6
    flags = ["--split", "validation", "--precision", "bf16"]
    ethio("evaluate", tmp_path / "run/model", shards, *flags, "--out", tmp_path / "result")
    probe, scores = (
        jsonl(tmp_path / "run/metrics.jsonl")[-1],
        json.loads((tmp_path / "result/scores.json").read_text())["faithful"],
    )
    assert probe["probe/cer"] == scores["micro_cer"] > 1
    assert probe["probe/lid_accuracy"] == scores["lid_accuracy"]
    assert [probe[f"probe/wer_{name}"] for name in ("latin", "geez")] == [
        scores["strata"]["script"][name]["wer"] for name in ("latin", "geez")
    ]


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("w2v-bert", ["model.encoder=random-tiny"]),
        ("w2v-bert", ["model.encoder=random-tiny", "model.lid_token=false"]),
        ("mms-300m", ["model.encoder=random-tiny-mms"]),
        ("mms-1b", ["model.encoder=random-tiny-mms", "model.layers=1"]),
        ("afrihubert", ["model.encoder=random-tiny-hubert"]),
        ("cpu", ["model.encoder=random-tiny", "model.layers=2", "model.adapter_width=32"]),
        ("best", ["model.encoder=random-tiny", "model.long_sounds=true"]),
    ],
)
def test_each_recipe_exports_what_stock_pipeline_reads_alike(ethio, tiny, tmp_path, recipe, overrides):
    # A head that starts at the prior would write only blanks after three steps, and leave nothing to compare.
    barely = ["train.max_steps=3", "train.lr=1e-5", "train.top_lr=1e-4", "model.prior_bias=false"]
    ethio(*tiny(*overrides, *barely, recipe=recipe))
    clips = [samples_of(clip) for clip in demo_clips("test", 4)]
    stock = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "run/model"))
    recognizer = Recognizer.load(tmp_path / "run/model", precision="fp32")
    alone = [recognizer.transcribe(clip).text for clip in clips]
    assert all(alone)
    assert alone == [" ".join(split_tags(stock(clip)["text"])[0].split()) for clip in clips]
    recognizer.backend.batch_seconds, recognizer.backend.packs_clips = 1000, True
    assert [transcript.text for transcript in recognizer.transcribe_many(clips)] == alone
    assert len(recognizer.backend.vocabulary.languages) == (0 if "model.lid_token=false" in overrides else 5)


def test_overlapping_batches_give_the_same_rows(babbler, shards):
    system, folder = CtcSystem(Recognizer.load(babbler, precision="fp32")), Shards(shards)
    clips, found = [(folder, row) for row in folder.require("train")[:12]], []
    for system.batches_at_once, system.batch_seconds in ((1, 1000), (3, 4)):
        rows = [row for batch in run_system(system, clips, timed_alone=2) for row in batch]
        assert ["seconds" in row for row in rows] == [True] * 2 + [False] * 10
        found.append([(row["id"], row["hypothesis"]) for row in rows])
    assert found[0] == found[1]


def test_a_head_that_starts_at_the_prior_has_less_to_learn(ethio, tiny, tmp_path):
    for name in ("true", "false"):
        ethio(*tiny(f"model.prior_bias={name}", "train.max_steps=1", name=name))
    assert losses(tmp_path / "true")[0][1] < 0.5 * losses(tmp_path / "false")[0][1]
    assert float(weights(tmp_path / "true")["model.stock.lm_head.bias"].exp().sum()) == pytest.approx(1, abs=0.15)


def test_dynamics_stops_after_one_epoch(ethio, tiny, tmp_path):
    ethio(*tiny("model.encoder=random-tiny", "train.max_steps=36800", "train.batch_size=16", recipe="dynamics"))
    assert [step for step, _ in losses(tmp_path / "run")] == [1, 2, 3]


def test_the_best_model_is_kept_and_blank_output_is_named(ethio, tiny, tmp_path):
    outcome = ethio(
        *tiny(
            "train.max_steps=40",
            "validate.every_steps=2",
            "probe.every_steps=10",
            "train.batch_size=1",
            "train.lr=0.01",
        )
    )
    scores = {
        row["step"]: row["validation/score"]
        for row in jsonl(tmp_path / "run/metrics.jsonl")
        if "validation/score" in row
    }
    standing = read_standing(tmp_path / "run/model")
    assert standing["score"] == scores[standing["step"]] == min(scores.values()) < max(scores.values())
    assert outcome.err.count("train.lr=0.01") == 1


def test_a_cache_is_reused_only_for_what_made_it(ethio, tiny, tmp_path):
    def cached(name, *overrides):
        outcome = ethio(*tiny("model.trained_layers=1", f"data.cache_dir={tmp_path}/cache", *overrides, name=name))
        return "Caching" in outcome.err

    assert cached("first")
    assert not cached("second")
    next((tmp_path / "cache").rglob("*.safetensors")).write_bytes(b"cut short")
    assert cached("mended", "train.stop_at_step=3")
    assert not cached("mended")
    assert losses(tmp_path / "first") == losses(tmp_path / "second") == losses(tmp_path / "mended")
    assert not any("layers.0." in name and "adapter" not in name for name in weights(tmp_path / "first"))
    assert cached("precision", "train.precision=bf16")
    assert cached("depth", "model.trained_layers=0")
    assert cached("weights", "run.seed=1")


def test_a_non_finite_gradient_is_skipped_and_counted(tiny, tmp_path):
    train(config_of(tiny("train.stop_at_step=4", name="before")))
    train(config_of(tiny("train.stop_at_step=5")), callbacks=[PoisonGradients({5})])
    assert same_weights(tmp_path / "run", tmp_path / "before")
    train(config_of(tiny()))
    assert [row["train/skipped_steps"] for row in jsonl(tmp_path / "run/metrics.jsonl")] == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(("first", "kept"), [(1, 20), (4, 3)])
def test_training_stops_when_that_keeps_happening(tiny, tmp_path, first, kept):
    with pytest.raises(EthioError, match="non-finite gradients"):
        train(
            config_of(tiny("train.max_steps=50", "train.batch_size=1", "checkpoint.every_steps=1")),
            callbacks=[PoisonGradients(range(first, 99))],
        )
    assert torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)["global_step"] == kept
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())


def test_clips_that_cannot_be_aligned_are_counted_or_refused(ethio, tiny, tmp_path):
    clips = demo_clips("train", 8)
    clips[0] |= {"audio": wav(samples_of(clips[0])[4000:5600]), "text": "a"}
    clips[1] |= {"audio": wav(samples_of(clips[1])[:100])}
    clips[2] |= {"audio": b"dead"}
    ethio("pack", write_manifest(tmp_path, clips), "--out", tmp_path / "few")
    outcome = ethio(*tiny(f"data.shards={tmp_path}/few", "model.adapter=false"))
    assert "1 dead, 1 with more letters than frames" in outcome.err
    assert all(0 < loss < math.inf for _, loss in losses(tmp_path / "run"))
    assert (tmp_path / "run/model/model.safetensors").exists()
    clips[3:6] = [clip | {"text": "aa " * 50} for clip in clips[3:6]]
    ethio("pack", write_manifest(tmp_path / "more", clips), "--out", tmp_path / "many")
    ethio(*tiny(f"data.shards={tmp_path}/many", name="refused"), fails="25 frames a second")


def test_a_run_folder_takes_only_harmless_changes(ethio, tiny, shards, tmp_path):
    ethio(*tiny("train.stop_at_step=2", "train.precision=fp16"))
    before = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*.*") if path.name != ".lock"}
    ethio(*tiny("train.lr=0.5"), fails="train.lr was 0.003 and is now 0.5")
    ethio("pack", write_manifest(tmp_path, demo_clips("train", 5)), "--out", tmp_path / "other")
    ethio(*tiny(f"data.shards={tmp_path}/other"), fails="data.shards was")
    assert {path: path.read_bytes() for path in before} == before
    ethio(*tiny("train.stop_at_step=4", "train.precision=bf16", f"data.stage_dir={tmp_path}/stage"))
    ethio(
        *tiny("train.log_every_steps=3", "train.precision=fp16", f"data.shards={next((tmp_path / 'stage').iterdir())}")
    )
    logged = [(row["step"], row["precision"]) for row in jsonl(tmp_path / "run/metrics.jsonl")]
    assert [logged[1], logged[3], logged[-1]] == [(2, "16-mixed"), (4, "bf16-mixed"), (6, "16-mixed")]
    assert "Finished 6 steps" in ethio("train", tmp_path / "run/config.yaml").out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.max_step=3", "Did you mean train.max_steps?"),
        ("train.lr=fast", "train.lr=fast"),
        ("train.batch_size=0", "must be above 0"),
        ("text.policy=strict", "paper, faithful"),
        ("data.languages=elvish", "Unknown language"),
        ("data.languages=som", "no train clips in som"),
        ("data.shards=nowhere", "ethio pack waxal --out nowhere"),
        ("model.encoder=./nowhere", "No model at"),
        ("model.encoder=random-tiny-mms", "6.25 frames a second"),
        ("model.layers=9", "has 2"),
    ],
)
def test_a_bad_setting_is_one_message(ethio, tiny, override, message):
    ethio(*tiny(override), fails=message)


def test_corpora_mix_by_weight_and_groups_balance_within_a_language(ethio, shards, tmp_path):
    clips = [
        clip | {"language": "amh", "gender": "f" if n < 2 else "m", "speaker": min(n, 3)}
        for n, clip in enumerate(demo_clips("train", 8))
    ]
    ethio("pack", write_manifest(tmp_path, clips), "--out", tmp_path / "own")
    config = load_config(
        "tiny", [f"data.shards={tmp_path}/own,{shards}", "data.weights=3,1", "data.balance=gender,speaker"]
    )
    found = Corpus(config, open_shards(config)).weights()
    np.testing.assert_allclose(found[:8] / found.sum(), 0.75 * np.array([0.25] * 3 + [0.05] * 5))
    assert Corpus(config, open_shards(config)).clips_per_epoch() == pytest.approx(8 / 0.75)
    by_language = Counter()
    for row, weight in zip(Shards(shards).require("train"), found[8:], strict=True):
        by_language[row["language"]] += weight / found.sum()
    assert list(by_language.values()) == pytest.approx([0.05] * 5)


def test_check_passes_and_finds_a_changed_shard(ethio, tiny, shards, tmp_path, capsys):
    from ethio_lightning.cli import run

    lines = ethio("check", *tiny()[1:]).out.splitlines()
    assert [line[:2] for line in lines] == ["ok"] * 8
    assert not (tmp_path / "run").exists()
    copy = Shards(shards).staged(tmp_path).folder
    with (copy / "train-000000.tar").open("r+b") as file:
        file.write(b"x")
    assert run(["check", *tiny(f"data.shards={copy}", "model.encoder=nobody/nothing")[1:]]) == 1
    printed = capsys.readouterr().out
    assert "has changed since it was packed" in printed
    assert "ethio fetch nobody/nothing" in printed


def test_training_offline_loads_neither_wandb_nor_av(tiny):
    code = (
        "import sys; from ethio_lightning.cli import run; assert not run(sys.argv[1:]); "
        "assert not {'wandb', 'av'} & sys.modules.keys()"
    )
    subprocess.run(["env", "HF_HUB_OFFLINE=1", sys.executable, "-c", code, *tiny("train.max_steps=1")], check=True)


def test_the_docs_name_every_key_and_recipe():
    page = (ROOT / "docs/recipes.md").read_text()
    assert [name for name in [*DEFAULTS, *recipe_names()] if f"`{name}`" not in page] == []
