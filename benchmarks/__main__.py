"""`python -m benchmarks [ROW...]`: every row of docs/speed.md, each beside its peer."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import corpora
from benchmarks.timing import CONTENDER, ETHIO, Timing, contest, run, self_timed
from benchmarks.training import PEERS, compare_training, print_share_of_limit
from ethio_lightning.files import read_json, read_log, sha256, write_json, write_jsonl, write_text

LAYERS = 3


@dataclass(frozen=True)
class Bench:
    folder: Path
    repeats: int
    clips: int
    spread: str

    def fresh(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def recipe(self, name: str, *overrides: str) -> list[str]:
        shards = corpora.write_shards(self.fresh(), corpora.lengths(2 * self.clips, self.spread), "train")
        return [name, f"data.shards={shards}", f"train.batch_size={self.clips}", f"model.layers={LAYERS}", *overrides]


def w2v_bert(bench: Bench) -> None:
    title = f"Training w2v-BERT: {LAYERS} layers and the adapter, one step of {bench.clips} clips"
    print_share_of_limit(
        LAYERS, *compare_training(title, bench.recipe("w2v-bert"), list(PEERS), bench.repeats), bench.clips
    )


def mms(bench: Bench) -> None:
    title = f"Training the MMS architecture: {LAYERS} layers, random weights, one step of {bench.clips} clips"
    compare_training(title, bench.recipe("mms-300m", "model.encoder=random-mms-300m"), ["published"], bench.repeats)


def inference(bench: Bench) -> None:
    from ethio_lightning.config import ModelConfig
    from ethio_lightning.model.build import build_model
    from ethio_lightning.model.device import CPU, choose_precision
    from ethio_lightning.model.store import save_model

    folder, seconds = bench.fresh(), corpora.lengths(max(1, bench.clips // 4), bench.spread)
    shards, audio, model = corpora.write_shards(folder, seconds, "test"), folder / "audio", folder / "model"
    built = build_model(ModelConfig(adapter=True), 0, [], [])
    save_model(built, built.stock_weights(), model, {}, {})
    del built

    def evaluate() -> Timing:
        return run(*ETHIO, "evaluate", model, shards, "--out", bench.fresh(), "--latency-clips", 0)

    contenders = {
        "Recognizer": partial(self_timed, *CONTENDER, "recognizer", model, audio),
        "ethio evaluate, with start-up and loading": evaluate,
    }
    contenders["pipeline, fp32"] = partial(self_timed, *CONTENDER, "pipeline", model, audio, "default", 1)
    # Where bf16 is emulated, it is no peer.
    for size in (1, 2) if choose_precision("auto", CPU) == "bf16-mixed" else ():
        contenders[f"pipeline, bf16, batches of {size}"] = partial(
            self_timed, *CONTENDER, "pipeline", model, audio, "bfloat16", size
        )
    contest(
        f"Inference: all 24 layers, {len(seconds)} clips, {seconds.sum():.0f} s of audio, loading apart",
        contenders,
        bench.repeats,
    )


def packing(bench: Bench) -> None:
    folder, seconds = bench.fresh(), corpora.lengths(40, bench.spread)
    rows = list(read_log(corpora.write_corpus(folder / "audio", seconds, "train", "mp3", 48_000)))
    copies = [row | {"id": f"{copy}-{row['audio']}"} for copy in range(50) for row in rows]
    write_jsonl(manifest := folder / "audio" / "many.jsonl", copies)

    def cleaned(measure: Callable[..., Timing], *command: object) -> Timing:
        timing = measure(*command, out := bench.fresh())
        shutil.rmtree(out)
        return timing

    contenders = {
        "ethio pack": partial(cleaned, run, *ETHIO, "pack", manifest, "--out"),
        "A plain loop": partial(cleaned, self_timed, *CONTENDER, "pack", manifest),
    }
    contest(
        f"Packing {len(copies):,} clips of 48 kHz MP3, {50 * seconds.sum() / 3600:.1f} h", contenders, bench.repeats
    )


def loading(bench: Bench) -> None:
    seconds = corpora.lengths(128, bench.spread)
    shards = corpora.write_shards(bench.fresh(), seconds, "train")
    taken = contest(
        "The loader, on one thread", {"128 clips": partial(self_timed, *CONTENDER, "loader", shards, 4)}, bench.repeats
    )
    print(f"\nThat is {seconds.sum() / taken:,.0f}x real time.")
    large = Path(shutil.copytree(shards, bench.fresh() / "large"))
    group, random = pa.concat_tables([pq.read_table(shards / "index.parquet")] * 160), np.random.default_rng(0)
    with pq.ParquetWriter(large / "index.parquet", group.schema) as index:
        for _ in range(100):
            samples = pa.array(group["samples"].to_numpy() + random.integers(0, 8000, len(group)))
            index.write_table(group.set_column(group.schema.get_field_index("samples"), "samples", samples))
    write_json(
        large / "manifest.json", read_json(large / "manifest.json") | {"index_sha256": sha256(large / "index.parquet")}
    )
    plans = {f"Step {step:,}": partial(self_timed, *CONTENDER, "step_plan", large, step) for step in (1, 400_000)}
    plans["128 clips, for the memory of the libraries"] = partial(self_timed, *CONTENDER, "step_plan", shards, 1)
    contest(f"The step plan of {100 * len(group):,} clips", plans, bench.repeats)


def commands(bench: Bench) -> None:
    folder, random = bench.fresh(), np.random.default_rng(0)
    contenders = {"ethio --help": partial(run, *ETHIO, "--help")}
    for count in (100, 20_000):
        rows = []
        for number, seconds in enumerate(corpora.lengths(count)):
            language = ("amh", "tir", "orm", "sid", "wal")[number % 5]
            words = corpora.sentence(seconds, random, language).split()
            heard = [
                word + word[-1] if chance < 0.25 else word
                for word, chance in zip(words, random.random(len(words)), strict=True)
                if chance < 0.95
            ]
            about = {
                "speaker": f"s{number % 150}",
                "gender": "mf"[number % 2],
                "duration": seconds,
                "language": language,
            }
            rows.append({"id": number, "reference": " ".join(words), "hypothesis": " ".join(heard)} | about)
        write_jsonl(folder / f"{count}.jsonl", rows)
        contenders[f"ethio score, {count:,} rows"] = partial(run, *ETHIO, "score", folder / f"{count}.jsonl")
    run(*ETHIO, "score", folder / "20000.jsonl", "--out", folder / "result")
    contenders["ethio report, 20,000 rows"] = partial(
        run, *ETHIO, "report", folder / "result", "--out", folder / "report"
    )
    for name, contender in contenders.items():
        contest(name, {"Whole command": contender}, bench.repeats)


def language_model(bench: Bench) -> None:
    # Words of random letters, at Zipf's frequencies, have more distinct n-grams than real text.
    folder, random = bench.fresh(), np.random.default_rng(0)
    letters = [chr(0x1200 + 8 * row + order) for row in range(8) for order in range(7)]
    words = np.array(["".join(random.choice(letters, random.integers(2, 8))) for _ in range(200_000)])
    ranks = (len(words) ** random.random((150_000, 25))).astype(int) - 1
    write_text(folder / "amh.txt", text := "\n".join(" ".join(line) for line in words[ranks].tolist())[:20_000_000])
    out = [folder]

    def build() -> Timing:
        out[0] = bench.fresh()
        return run(*ETHIO, "lm", folder / "amh.txt", "--out", out[0])

    contest(f"An LM of {len(text):,} characters", {"ethio lm": build}, bench.repeats)
    contest("Loading it", {"Loading": partial(self_timed, *CONTENDER, "load_lm", out[0])}, bench.repeats)


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (w2v_bert, mms, inference, packing, loading, commands, language_model)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", choices=ROWS, help="default: all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--clips", type=int, default=32, help="in a training step; inference takes a quarter")
    parser.add_argument("--spread", choices=["waxal", "even"], default="waxal", help="of the clips' lengths")
    options = parser.parse_args()
    for name in options.rows or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            ROWS[name](Bench(Path(folder), options.repeats, options.clips, options.spread))


if __name__ == "__main__":
    main()
