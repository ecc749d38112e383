"""The verbs and their flags. Each verb is the function of its name in verbs.py."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from ethio_lightning import __version__


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _add_columns(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--column",
        dest="columns",
        action="append",
        default=[],
        type=_pair,
        metavar="OURS=YOURS",
        help="e.g. text=Amharic",
    )


def _add_selection(parser: ArgumentParser, meaning: str) -> None:
    for name in ("language", "split"):
        parser.add_argument(
            f"--{name}", dest=f"{name}s", action="append", default=[], metavar=name.upper(), help=meaning
        )


def _add_hardware(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--precision", default="auto", help="auto, fp32, bf16 or fp16; for ONNX, fp32 or int8")


def _add_decoding(parser: ArgumentParser) -> None:
    _add_hardware(parser)
    parser.add_argument("--lm", type=Path, help="a folder from `ethio lm`")
    parser.add_argument("--terms", type=Path, help="a text file of names and terms to favour, one a line")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="ethio",
        description=(
            "Speech recognition with language identification for Amharic, Tigrinya, Oromo, Sidaama and Wolaytta."
        ),
        suggest_on_error=True,
    )
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def verb(name: str, summary: str) -> ArgumentParser:
        return verbs.add_parser(name, help=summary, description=summary)

    demo = verb("demo", "run the whole path, offline, on a bundled corpus of synthetic speech")
    demo.add_argument("--out", type=Path, default=Path("demo"), help="default: demo")
    demo.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the `tiny` recipe")

    fetch = verb("fetch", "download corpora and models ahead, on a login node")
    fetch.add_argument("names", nargs="+", metavar="NAME", help="waxal, waxal-paper, fleurs, a recipe or a hub model")
    _add_selection(fetch, "of a corpus, take only these")

    pack = verb("pack", "turn a corpus into WebDataset shards")
    pack.add_argument(
        "source", help="waxal, waxal-paper, fleurs, a folder of their parquet files, a manifest or a folder"
    )
    pack.add_argument("--out", type=Path, default=Path("shards"), help="default: shards")
    _add_selection(pack, "chooses from WAXAL and FLEURS; fills the rows of a manifest that lack one")
    _add_columns(pack)
    pack.add_argument("--align", metavar="MODEL", help="cut long recordings into clips by forced alignment")
    pack.add_argument(
        "--capture", default="file-replay", choices=["file-replay", "device-capture", "natural-dictation"]
    )
    pack.add_argument(
        "--synthetic", action="store_true", help="mark every figure from these shards as synthetic speech"
    )

    audit = verb("audit", "say what shards hold, and what in them is likely wrong")
    audit.add_argument("shards", type=Path)
    audit.add_argument("--model", help="also list the clips whose transcripts this model disagrees with most")
    audit.add_argument("--worst", type=int, default=30, help="how many of those to list (default: 30)")

    for name, summary in [
        ("check", "is everything here, will it fit, and how long will it take"),
        ("train", "train a recipe; the same command again resumes"),
    ]:
        training = verb(name, summary)
        training.add_argument(
            "recipe", nargs="?", default="w2v-bert", help="a YAML file, or a name such as tiny or cpu"
        )
        training.add_argument("overrides", nargs="*", metavar="key=value")

    sync = verb("sync", "send a run to W&B, as one run")
    sync.add_argument("run", type=Path)
    sync.add_argument("--offline", action="store_true", help="write the W&B run to the disk instead")

    freeze = verb("freeze", "fix a benchmark's method before any system runs")
    freeze.add_argument("shards", nargs="+", type=Path)
    freeze.add_argument("--split", default="test")
    freeze.add_argument("--policy", default="paper", choices=["paper", "faithful"])
    freeze.add_argument("--out", type=Path, default=Path("method.json"), help="default: method.json")

    evaluate = verb("evaluate", "transcribe a split and score it; the same command again resumes")
    evaluate.add_argument("model", help="a folder or hub id: a CTC model, Whisper, MMS or SeamlessM4T")
    evaluate.add_argument("shards", type=Path)
    evaluate.add_argument("--out", type=Path, required=True)
    evaluate.add_argument("--split", default="test")
    evaluate.add_argument(
        "--language", dest="languages", action="append", default=[], metavar="LANGUAGE", help="only these clips"
    )
    evaluate.add_argument("--latency-clips", type=int, default=20, help="to time alone, where clips run in batches")
    _add_decoding(evaluate)

    score = verb("score", "score the rows of any system")
    score.add_argument("rows", type=Path, help="JSONL, a table, or a result folder")
    score.add_argument("--json", dest="as_json", action="store_true")
    score.add_argument("--language", help="of the rows that name none; with --shards, of the clips to score")
    score.add_argument("--shards", type=Path, help="take the references from here, matched by id")
    score.add_argument("--split", default="test")
    score.add_argument("--against", type=Path, metavar="ROWS", help="add a paired test against these rows")
    score.add_argument("--out", type=Path, help="also write a result folder, for `ethio report`")
    score.add_argument(
        "--system", action="append", default=[], type=_pair, metavar="FIELD=VALUE", help="for system.json"
    )
    _add_columns(score)
    for scoring in (evaluate, score):
        scoring.add_argument("--name", help="of the system, in reports")
        scoring.add_argument("--method", type=Path, help="from `ethio freeze`; only publishing needs it")

    report = verb("report", "tables, figures and publication gates, as one page")
    report.add_argument("inputs", nargs="+", type=Path, metavar="RUN_RESULT_OR_SHARDS")
    report.add_argument("--out", type=Path, required=True)
    report.add_argument("--policy", choices=["paper", "faithful"], help="default: the method's, or paper")
    report.add_argument(
        "--text", dest="texts", action="append", default=[], type=Path, help="a reference text for Figure 2"
    )
    report.add_argument("--method", type=Path)
    report.add_argument("--attestations", type=Path, help="your people's copy of attestations.template.yaml")
    report.add_argument("--leaderboard", action="store_true", help="rank the systems; refused until all gates pass")
    report.add_argument("--bundle", type=Path, help="write a public bundle here; refused until all gates pass")

    listen = verb("listen", "make a blind listening sheet from a result")
    listen.add_argument("result", type=Path)
    listen.add_argument("shards", type=Path)
    listen.add_argument("--out", type=Path, required=True)
    listen.add_argument("--clips", type=int, default=50, help="for each language (default: 50)")
    listen.add_argument("--seed", type=int, help="default: one that listeners cannot guess")

    tally = verb("tally", "count the listening sheets that came back")
    tally.add_argument("key", type=Path, help="the folder that `ethio listen` made, or its key.json")
    tally.add_argument("sheets", nargs="+", type=Path)

    transcribe = verb("transcribe", "turn recordings of any length into text or subtitles")
    transcribe.add_argument("model")
    transcribe.add_argument("audio", nargs="+", type=Path, help="files or folders")
    transcribe.add_argument("--format", dest="kind", default="text", choices=["text", "jsonl", "srt", "vtt"])
    transcribe.add_argument("--language", help="overrule the model's choice")
    transcribe.add_argument("--out", type=Path, help="a folder, for one file for each recording")
    _add_decoding(transcribe)

    export = verb("export", "write a model card and, with --onnx, the model for onnxruntime")
    export.add_argument("model")
    export.add_argument("--onnx", type=Path, metavar="DIR")
    export.add_argument("--no-int8", dest="int8", action="store_false", help="fp32 alone")
    export.add_argument("--shards", type=Path, help="compare on these clips, rather than on the demo's")
    export.add_argument("--result", dest="results", action="append", default=[], type=Path, help="scores for the card")
    export.add_argument("--data-licence", help="of your own recordings, for the card")

    lm = verb("lm", "build a language model for --lm, or tune its weights")
    lm.add_argument("sources", nargs="*", type=Path, metavar="TEXT_OR_SHARDS")
    lm.add_argument("--out", type=Path, required=True)
    lm.add_argument("--language", help="of the text files, where neither their names nor their words tell")
    lm.add_argument("--order", type=int, help="in characters")
    lm.add_argument("--tune", nargs=2, metavar=("MODEL", "SHARDS"), help="choose its weights on the validation split")
    return parser
