import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr
import webdataset

from ethio_lightning.data import writer
from ethio_lightning.data.shards import Shards
from tests.support import demo_clips, jsonl, samples_of, wait_for, wav, write_manifest, write_table
from tests.support.servers import COMMIT, Hub, serving

PACK = [sys.executable, "-m", "ethio_lightning", "pack"]


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.fixture(scope="module")
def waxal(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("waxal"), []
    for number, clip in enumerate(demo_clips("train", 15)):
        samples = soxr.resample(samples_of(clip), 16000, 48000)
        audio = wav(np.stack([samples, samples], 1) if number % 2 else samples, 48000, "MP3")
        gender = [None, "Male", "Female", ""][number % 4]
        rows.append(
            {
                "id": f"spk.{number}.a",
                "speaker_id": "s",
                "transcription": clip["text"],
                "language": clip["language"],
                "gender": gender,
            }
        )
        rows[-1]["audio"] = {"bytes": b"dead" * 99 if number == 10 else audio, "path": "x.mp3"}
    for code in ("amh", "orm"):
        own = [row for row in rows if row["language"] == code]
        write_parquet(folder / f"data/ASR/{code}/{code}-train-00000.parquet", own)
        write_parquet(folder / f"data/ASR/{code}/{code}-unlabeled-00000.parquet", own)
    write_parquet(folder / "data/ASR/lug/lug-train-00000.parquet", rows[:1])
    write_parquet(folder / "data/TTS/amh/amh-unlabeled-00000.parquet", rows[:1])
    return folder


def test_waxal_packs_and_stock_webdataset_streams_it(ethio, waxal, tmp_path):
    assert "spk.10.a" in ethio("pack", waxal, "--out", tmp_path).out
    samples = list(webdataset.WebDataset(str(tmp_path / "train-000000.tar"), shardshuffle=False))
    rows = [json.loads(sample["json"]) for sample in samples]
    assert [(row["id"], row["gender"]) for row in rows] == [
        *[("spk.0.a", None), ("spk.5.a", "male"), ("spk.2.a", "female"), ("spk.7.a", None), ("spk.12.a", None)]
    ]
    for sample, row in zip(samples, rows, strict=True):
        audio, rate = soundfile.read(io.BytesIO(sample["flac"]))
        source = demo_clips("train", 15)[int(row["id"].split(".")[1])]
        assert (rate, audio.ndim, row["text"]) == (16000, 1, source["text"])
        assert np.corrcoef(audio[:16000], samples_of(source)[:16000])[0, 1] > 0.98
    (rejected,) = jsonl(tmp_path / "rejected.jsonl")
    assert "decode" in rejected["reason"]
    assert [row["id"] for row in Shards(tmp_path).select().to_pylist() if row["samples"] is None] == ["spk.10.a"]


def test_from_the_hub_nothing_lands_at_home_and_nothing_is_fetched_twice(waxal, tmp_path):
    hub, home = Hub("google/WaxalNLP", waxal), tmp_path / "home"
    home.mkdir()
    with serving(hub) as address:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "XDG_"))}

        def command(*arguments, **more):
            settings = env | {"HOME": str(home), "HF_ENDPOINT": address} | more
            return subprocess.run([*PACK[:-1], *arguments], env=settings, cwd=tmp_path, capture_output=True, text=True)

        hub.broken = {"data/ASR/orm/orm-train-00000.parquet"}
        assert "could not be downloaded" in command("pack", "waxal", "--out", "waxal").stderr
        hub.broken = set()
        for_ever = dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1500000000")
        assert command("pack", "waxal", "--out", "waxal", **for_ever).returncode == 0
        assert hub.downloads == [f"data/ASR/{code}/{code}-train-00000.parquet" for code in ("amh", "orm")]
        assert [path.name for path in (tmp_path / "waxal").rglob("*.parquet")] == ["index.parquet"]
        assert command("fetch", "waxal").returncode == 0
    assert command("pack", "waxal", "--out", "offline", HF_HUB_OFFLINE="1").returncode == 0
    assert contents(tmp_path / "offline") == contents(tmp_path / "waxal")
    assert Shards(tmp_path / "waxal").manifest["source"]["revision"] == COMMIT
    assert sum(path.stat().st_size for path in home.rglob("*") if path.is_file()) < 1e6


def test_the_papers_layout_mixes_languages(ethio, waxal, tmp_path):
    rows = [row for path in sorted(waxal.glob("data/ASR/*/[ao]*-train-*")) for row in pq.read_table(path).to_pylist()]
    write_parquet(tmp_path / "source/data/test-00000-of-00001.parquet", [row | {"audio_duration": 1.0} for row in rows])
    ethio("pack", tmp_path / "source", "--out", tmp_path / "out", "--language", "Oromo")
    assert Shards(tmp_path / "out").describe_splits() == "test (orm)"


def test_fleurs_readings_of_one_sentence_stay_apart(ethio, tmp_path):
    rows = [
        {
            "id": 1956,
            "transcription": "ሰላም",
            "raw_transcription": "ሰላም።",
            "gender": gender,
            "audio": {"bytes": clip["audio"]},
        }
        for gender, clip in enumerate(demo_clips("test", 3))
    ]
    write_parquet(tmp_path / "fleurs/parquet-data/am_et/test-00000-of-00001.parquet", rows)
    ethio("pack", tmp_path / "fleurs", "--out", tmp_path / "out")
    packed = Shards(tmp_path / "out").select().to_pylist()
    assert [(row["id"], row["gender"]) for row in packed] == [
        ("amh-test-1956-1", "male"),
        ("amh-test-1956-2", "female"),
        ("amh-test-1956-3", "other"),
    ]
    right = write_table(tmp_path / "right.csv", [{"id": row["id"], "hypothesis": "ሰላም"} for row in packed])
    assert json.loads(ethio("score", right, "--shards", tmp_path / "out", "--json").out)["paper"]["micro_wer"] == 0
    for count in (1, 3):
        wrong = write_table(tmp_path / "wrong.csv", [{"id": 1956, "hypothesis": "ሰላም"}] * count)
        ethio("score", wrong, "--shards", tmp_path / "out", fails="amh-test-1956-1")


def test_a_killed_pack_goes_on_to_the_same_bytes(ethio, tmp_path):
    manifest, out = write_manifest(tmp_path, demo_clips("train", 700)), tmp_path / "killed"
    with subprocess.Popen([*PACK, manifest, "--out", out], stderr=subprocess.PIPE) as process:
        wait_for(lambda: jsonl(out / ".packing/journal.jsonl"))
        process.send_signal(signal.SIGKILL)
        # The pipe closes only when the workers have gone too.
        process.communicate(timeout=30)
    ethio("train", "tiny", f"data.shards={out}", fails="unfinished")
    assert "Going on after" in ethio("pack", manifest, "--out", out).err
    ethio("pack", manifest, "--out", tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")


def test_shards_roll_over_survive_a_purge_and_are_never_overwritten(ethio, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 100_000)
    clips, out = demo_clips("train", 9), tmp_path / "out"
    manifest = write_manifest(tmp_path, clips)
    ethio("pack", manifest, "--out", out)
    before, shards = contents(out), Shards(out)
    assert [shards.read_row(row)["text"] for row in shards.require("train")] == [clip["text"] for clip in clips]
    (out / "train-000001.tar").unlink()
    ethio("train", "tiny", f"data.shards={out}", fails="train-000001.tar is missing")
    ethio("pack", manifest, "--out", out)
    ethio("pack", write_manifest(tmp_path / "other", clips[:2]), "--out", out, fails="another source")
    assert contents(out) == before


def test_a_full_disk_stops_packing_with_one_message(ethio, tmp_path):
    manifest, out = write_manifest(tmp_path, demo_clips("train", 20)), tmp_path / "out"
    done = subprocess.run(["prlimit", "--fsize=200000", *PACK, manifest, "--out", out], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Cannot write" in done.stderr
    ethio("pack", manifest, "--out", out)
    Shards(out).verify()


def test_the_audit_finds_each_planted_fault(ethio, tmp_path):
    train, test = demo_clips("train", 10), demo_clips("test", 3)
    speech = samples_of(train[0])
    train[1]["audio"], train[2]["audio"] = wav(speech * 0), wav((speech * 40).clip(-1, 1))
    train[3]["text"], train[5]["text"], train[7]["text"] = "ab " * 99, "selam new", "mañana"
    test[0]["speaker"], test[1]["audio"], test[2]["text"] = train[0]["speaker"], train[6]["audio"], train[9]["text"]
    found = ethio("pack", write_manifest(tmp_path, train + test), "--out", tmp_path / "out").out
    for kind, item in {
        "Speakers in more than one split": train[0]["speaker"],
        "audio is in another split": test[1]["id"],
        "sentence is in another split": test[2]["id"],
        "Silent clips": train[1]["id"],
        "Clipped audio": train[2]["id"],
        "too long for its audio": train[3]["id"],
        "wrong script": train[5]["id"],
        "vocabulary lacks": "ñ",
    }.items():
        assert f"{kind}: 1 ({item})" in found


def test_a_long_recording_without_a_model_is_one_message(ethio, tmp_path):
    (tmp_path / "call.wav").write_bytes(wav(np.tile(samples_of(demo_clips("train", 1)[0]), 60)))
    (tmp_path / "call.txt").write_text("ሰላም")
    ethio("pack", tmp_path, "--language", "amh", "--out", tmp_path / "out", fails="--align MODEL")
