"""The demo, and all that needs a model that has really learned."""

import json
import re
import shlex
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein
from safetensors.numpy import load_file

from ethio_lightning import Recognizer
from ethio_lightning.cli import run
from ethio_lightning.data import DEMO_CORPUS
from ethio_lightning.data.shards import Shards
from ethio_lightning.files import read_json
from tests.support import ROOT, demo_clips, jsonl, samples_of, wav, write_manifest, write_table
from tests.support.audio import encode

pytestmark = pytest.mark.xdist_group("demo")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    assert run(["demo", "--out", str(out)]) == 0
    return out


def joined(clips, pause=0.7):
    return np.concatenate(
        [part for clip in clips for part in (samples_of(clip), np.zeros(int(pause * 16000), np.float32))]
    )


def test_the_demo_learns_five_languages_from_other_voices_and_sentences(ethio, demo):
    scores = read_json(demo / "result/scores.json")["paper"]
    assert scores["lid_accuracy"] >= 0.85
    assert scores["micro_wer"] <= 0.5
    probes = [
        row
        for row in jsonl(demo / "run/metrics.jsonl")
        if all(row.get(f"probe/{key}") is not None for key in ("lid_accuracy", "wer_latin", "wer_geez"))
    ]
    assert [row["step"] for row in probes] == list(range(100, 2001, 100))
    assert "split:" not in ethio("audit", demo / "shards").out
    assert sum(path.stat().st_size for path in DEMO_CORPUS.glob("*.parquet")) <= 3e6
    *_, learned, page = ethio("demo", "--out", demo).out.splitlines()
    assert "synthetic" in learned
    assert page == f"Open {demo}/report/index.html"


def test_a_long_recording_loses_nothing_and_keeps_time(demo, tmp_path):
    recognizer, clips = Recognizer.load(demo / "run/model"), demo_clips("test", 61)
    long = joined(clips[:60], pause=3)
    (tmp_path / "long.wav").write_bytes(
        wav(np.concatenate([long, np.zeros(600 * 16000 - len(long)), samples_of(clips[60])]))
    )
    transcript, said = recognizer.transcribe(tmp_path / "long.wav"), " ".join(clip["text"] for clip in clips)
    one_by_one = " ".join(recognizer.transcribe(samples_of(clip)).text for clip in clips)
    assert Levenshtein.distance(said, transcript.text) <= Levenshtein.distance(said, one_by_one) + 0.02 * len(said)
    assert transcript.words[-1].end == pytest.approx(
        600 + recognizer.transcribe(samples_of(clips[60])).words[-1].end, abs=0.2
    )
    assert len({segment.language for segment in transcript.segments}) >= 5


def test_one_bad_file_is_reported_and_the_rest_go_on(ethio, demo, tmp_path):
    speech = samples_of(demo_clips("train", 1)[0])
    for name, gains in {"a": (1, 1), "c": (1, -1), "d": (0, 1)}.items():
        (tmp_path / f"{name}.WAV").write_bytes(wav(speech[:, None] * gains))
    (tmp_path / "b.mp3").write_text("not audio")
    rows = map(
        json.loads,
        ethio("transcribe", demo / "run/model", tmp_path, "--format", "jsonl", fails="b.mp3").out.splitlines(),
    )
    assert [(row["text"], row["language"]) for row in rows] == [
        (Recognizer.load(demo / "run/model").transcribe(speech).text, "amh")
    ] * 3


def test_alignment_keeps_every_word_once_and_sets_aside_what_was_not_said(ethio, demo, tmp_path):
    clips = demo_clips("train", 300)[2::5]
    encode(tmp_path / "call.m4a", joined(clips), "aac")
    texts = [clip["text"] for clip in clips]
    texts[30:34] = ["zuzuzu qiqiqi xoxoxo vevevev"] * 4
    (tmp_path / "call.txt").write_text("\n".join(texts))
    ethio(
        "pack",
        tmp_path,
        "--language",
        "orm",
        "--split",
        "train",
        "--align",
        demo / "run/model",
        "--out",
        tmp_path / "out",
    )
    shards = Shards(tmp_path / "out")
    rows = shards.require("train")
    assert " ".join(row["text"] for row in rows) == " ".join(texts)
    kept = [row for row in rows if row["samples"]]
    assert all(row["samples"] <= 30 * 16000 for row in kept)
    assert sum(len(row["text"].split()) for row in kept) > 200
    assert sum(row["text"].count("zuzuzu") for row in kept) <= 1
    assert "do not align" in jsonl(tmp_path / "out/rejected.jsonl")[0]["reason"]
    recognizer = Recognizer.load(demo / "run/model")
    assert (
        np.mean(
            [Levenshtein.normalized_distance(row["text"], recognizer.transcribe(shards.read(row)).text) for row in kept]
        )
        < 0.25
    )


def test_the_audit_finds_swapped_transcripts(ethio, demo, tmp_path):
    clips = demo_clips("train", 200)
    clips[:20] = [
        clip | {"text": other["text"]} for clip, other in zip(clips[:20], [*clips[5:20], *clips[:5]], strict=True)
    ]
    ethio("pack", write_manifest(tmp_path, clips), "--out", tmp_path / "out")
    worst = {
        line.split("\t")[0] for line in ethio("audit", tmp_path / "out", "--model", demo / "run/model").out.splitlines()
    }
    assert sum(clip["id"] in worst for clip in clips[:20]) >= 15


def test_a_sixth_language_needs_only_its_code(ethio, demo, tmp_path):
    """Oromo's clips, played backwards and spelled with a new letter."""
    oromo = [clip for clip in demo_clips("train", 600) if clip["language"] == "orm"]
    clips = [
        clip
        | {
            "audio": wav(samples_of(clip)[::-1]),
            "text": clip["text"][::-1].replace("k", "ƙ"),
            "language": "som",
            "split": "",
        }
        for clip in oromo
    ]
    ethio("pack", write_manifest(tmp_path, clips), "--out", tmp_path / "som")
    settings = [
        f"model.encoder={demo}/run/model",
        f"data.shards={tmp_path}/som,{demo}/shards",
        "data.weights=1,1",
        "train.max_steps=200",
        "train.max_epochs=null",
        "model.trained_layers=2",
    ]
    ethio(
        "train",
        "adapt",
        *settings,
        f"run.dir={tmp_path}/run",
        "train.lr=2e-3",
        "train.top_lr=2e-3",
        "train.precision=fp32",
    )
    assert jsonl(tmp_path / "run/metrics.jsonl")[-1]["probe/wer_som"] is not None
    ethio("evaluate", tmp_path / "run/model", tmp_path / "som", "--out", tmp_path / "result")
    scores = read_json(tmp_path / "result/scores.json")["faithful"]
    assert scores["lid_accuracy"] > 0.7
    assert list(scores["strata"]["script"]) == ["latin"]
    assert any("ƙ" in row["hypothesis"] for row in jsonl(tmp_path / "result/rows.jsonl"))
    ethio("report", tmp_path / "result", "--out", tmp_path / "report")
    assert ",som," in (tmp_path / "report/table-3-wer.csv").read_text()


def test_adapting_that_only_does_harm_keeps_the_first_model(ethio, demo, shards, tmp_path):
    settings = [f"model.encoder={demo}/run/model", f"data.shards={shards}", f"run.dir={tmp_path}/run"]
    outcome = ethio("train", "adapt", *settings, "train.max_steps=4", "train.lr=1", "train.precision=fp32")
    assert "No step did better" in outcome.err
    first, kept = (load_file(folder / "run/model/model.safetensors") for folder in (demo, tmp_path))
    assert all(np.array_equal(first[name], kept[name]) for name in first)


@pytest.mark.skipif(not find_spec("onnxruntime"), reason="onnxruntime has no build for this Python")
def test_the_commands_of_the_own_recordings_page(ethio, demo, tmp_path, monkeypatch):
    """On twenty clips of one speaker."""
    monkeypatch.chdir(tmp_path)
    clips = [clip for clip in demo_clips("train", 800) if clip["speaker"] == "espeak-m1"][:20]
    write_manifest(tmp_path, clips)
    write_table(
        tmp_path / "calls.csv",
        [{"File": f"audio/{clip['id']}.opus", "Transcript": clip["text"], "Speaker": "one"} for clip in clips],
    )
    encode(tmp_path / "interview.m4a", joined(clips[:3]), "aac")
    page = (ROOT / "docs/own-recordings.md").read_text()
    commands = re.findall(r"^ethio (.*)", "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)), re.MULTILINE)
    assert len(commands) >= 6
    for command in commands:
        ethio(*shlex.split(command.replace("MODEL", str(demo / "run/model")), comments=True))
    assert "-->" in (tmp_path / "subtitles/interview.srt").read_text()
    card = (shutil.move(tmp_path / "onnx", tmp_path / "moved") / "README.md").read_text()
    assert "CC BY 4.0" in card
    assert len({file.stat().st_mode for file in (tmp_path / "moved").iterdir()}) == 1
    assert "| paper |" in card
    source, exported = Recognizer.load("runs/adapt/model", precision="fp32"), Recognizer.load("moved")
    for samples in (joined(clips)[:16000], joined(clips)[: 41 * 16000]):
        assert exported.transcribe(samples).text == source.transcribe(samples).text != ""


def test_a_tuned_lm_helps_and_is_part_of_the_system(ethio, demo, tmp_path):
    ethio("lm", demo / "shards", "--out", tmp_path / "lm", "--tune", demo / "run/model", demo / "shards")
    assert all(entry["tuning"] for entry in read_json(tmp_path / "lm/lm.json")["languages"].values())
    assert (
        "0 of the 90 test sentences"
        in ethio(
            "evaluate", demo / "run/model", demo / "shards", "--lm", tmp_path / "lm", "--out", tmp_path / "result"
        ).err
    )
    with_lm, greedy = (read_json(folder / "result/scores.json")["paper"]["micro_wer"] for folder in (tmp_path, demo))
    assert with_lm < 0.7 * greedy
    assert len(read_json(tmp_path / "result/system.json")["lm_digest"]) == 64
