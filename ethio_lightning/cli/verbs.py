"""What each verb does. Imports are inside the functions, so that a verb loads only what it uses."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ethio_lightning import signals
from ethio_lightning.errors import EthioError

if TYPE_CHECKING:
    from ethio_lightning.config import Config
    from ethio_lightning.data.sources.parquet import Selection

type Pairs = list[tuple[str, str]]


def _languages(spellings: list[str]) -> list[str]:
    from ethio_lightning.text.languages import in_order, language_code

    return in_order(language_code(name) for spelling in spellings for name in spelling.split(","))


def _selection(languages: list[str], splits: list[str]) -> Selection:
    from ethio_lightning.data.record import split_name
    from ethio_lightning.data.sources.parquet import Selection

    return Selection(_languages(languages), [split_name(name) for split in splits for name in split.split(",")])


def _config(recipe: str, overrides: list[str]) -> Config:
    from ethio_lightning.config import load_config

    if "=" in recipe and not Path(recipe).is_file():
        return load_config("w2v-bert", [recipe, *overrides])
    return load_config(recipe, overrides)


def _terms(path: Path | None) -> list[str]:
    from ethio_lightning.tables import numbered_lines

    return [line for _, line in numbered_lines(path)] if path else []


def demo(out: Path, overrides: list[str]) -> None:
    from ethio_lightning.demo.run import run_demo

    run_demo(out, overrides)


def fetch(names: list[str], languages: list[str], splits: list[str]) -> None:
    from ethio_lightning import hub
    from ethio_lightning.config import load_config, recipe_names
    from ethio_lightning.data.sources import parquet
    from ethio_lightning.text.languages import LANGUAGES

    selection = _selection(languages, splits)
    for name in names:
        if name in parquet.CORPORA:
            print(parquet.fetch(name, selection))
            continue
        model = load_config(name).model.encoder if name in recipe_names() or name.endswith((".yaml", ".yml")) else name
        print(
            f"{name} needs no download"
            if model.startswith("random-")
            else hub.model_folder(model, selection.languages or [*LANGUAGES])
        )


def pack(
    source: str, out: Path, languages: list[str], splits: list[str], columns: Pairs, align: str | None, **marks: Any
) -> None:
    from ethio_lightning.data.pack import pack
    from ethio_lightning.data.shards import STAGING

    cut = None
    if align:
        from ethio_lightning.decode.align import Aligner

        cut = Aligner(align, out / STAGING).cut
    pack(source, out, _selection(languages, splits), columns=dict(columns), cut=cut, **marks)
    audit(out)


def audit(shards: Path, model: str | None = None, worst: int = 30) -> None:
    from ethio_lightning.data import audit
    from ethio_lightning.data.shards import Shards
    from ethio_lightning.score.display import plain_table

    opened = Shards(shards)
    clips = audit.read_clips(opened)
    print(f"{len(clips):,} clips{' of synthetic speech' * opened.manifest['synthetic']} in {shards}")
    print(plain_table(audit.hours(clips)))
    for line in filter(None, [opened.manifest["splitting"], *audit.findings(opened, clips)]):
        print(line)
    if model:
        from ethio_lightning.evaluate.suspects import suspects_text

        print(suspects_text(model, opened, worst))


def check(recipe: str, overrides: list[str]) -> int:
    config = _config(recipe, overrides)
    from ethio_lightning.train.check import check

    return 0 if check(config) else 1


def train(recipe: str, overrides: list[str]) -> int:
    with signals.listening() as stop:
        from ethio_lightning.data.shards import Shards

        config = _config(recipe, overrides)
        # Before the seconds that torch takes to load.
        for folder in config.data.shards:
            Shards(Path(folder))
        from ethio_lightning.train.run import train

        return 0 if train(config, stop) else stop.exit_status()


def sync(run: Path, offline: bool) -> None:
    from ethio_lightning.train.folder import RunFolder
    from ethio_lightning.train.tracking import sync_run

    print(f"W&B got {sync_run(RunFolder(run), offline=offline)} steps that it did not have.")


def freeze(shards: list[Path], split: str, policy: str, out: Path) -> None:
    from ethio_lightning.data.record import split_name
    from ethio_lightning.evaluate.method import freeze

    freeze(shards, split_name(split), policy, out)
    print(f"Frozen. Pass --method {out} to `ethio evaluate` and `ethio report`.")


def evaluate(split: str, languages: list[str], terms: Path | None, **options: Any) -> int:
    with signals.listening() as stop:
        from ethio_lightning.data.record import split_name
        from ethio_lightning.evaluate.run import Request, StoppedError, evaluate
        from ethio_lightning.progress import say
        from ethio_lightning.score.display import scores_text

        request = Request(split=split_name(split), languages=_languages(languages), terms=_terms(terms), **options)
        try:
            if scores := evaluate(request, stop):
                print(scores_text(scores))
        except StoppedError:
            say("Stopped, with the rows so far saved. The same command goes on from there.")
            return stop.exit_status()
        return 0


def score(
    rows: Path,
    as_json: bool,
    language: str | None,
    shards: Path | None,
    split: str,
    against: Path | None,
    out: Path | None,
    system: Pairs,
    columns: Pairs,
    name: str | None,
    method: Path | None,
) -> None:
    from ethio_lightning.files import Json
    from ethio_lightning.score.compare import paired_tests
    from ethio_lightning.score.display import scores_text
    from ethio_lightning.score.rows import read_rows
    from ethio_lightning.score.summary import score_rows
    from ethio_lightning.text.languages import language_code

    code = language and language_code(language)

    def read(path: Path) -> tuple[list[Json], Json | None]:
        given = read_rows(path, code, dict(columns), complete=shards is None)
        if shards is None:
            return given, None
        from ethio_lightning.data.record import split_name
        from ethio_lightning.data.shards import Shards
        from ethio_lightning.evaluate.imported import match_rows

        return match_rows(given, Shards(shards), split_name(split), code)

    own, corpus = read(rows)
    paired = {"paired_test": paired_tests(own, read(against)[0])} if against else {}
    if out:
        from ethio_lightning.evaluate.imported import import_result

        scores = import_result(own, corpus, out, name or rows.stem, dict(system), method) | paired
    else:
        scores = score_rows(own) | paired
    print(json.dumps(scores, ensure_ascii=False, indent=2) if as_json else scores_text(scores))


def report(out: Path, leaderboard: bool, bundle: Path | None, **inputs: Any) -> None:
    from ethio_lightning.report.build import build_report
    from ethio_lightning.report.study import Study

    print(build_report(Study.read(**inputs), out, leaderboard=leaderboard, bundle=bundle))


def listen(**options: Any) -> None:
    from ethio_lightning.report.listening import make_sheet

    print(make_sheet(**options))


def tally(key: Path, sheets: list[Path]) -> None:
    from ethio_lightning.report.listening import tally_sheets
    from ethio_lightning.score.display import plain_table

    print(plain_table(tally_sheets(key, sheets)))


def transcribe(
    model: str, audio: list[Path], kind: str, language: str | None, out: Path | None, terms: Path | None, **options: Any
) -> int:
    from ethio_lightning.decode.batch import transcribe_files
    from ethio_lightning.decode.recognizer import Recognizer

    code = next(iter(_languages([language] if language else [])), None)
    return min(
        1, transcribe_files(lambda: Recognizer.load(model, terms=_terms(terms), **options), audio, kind, code, out)
    )


def export(**options: Any) -> None:
    from ethio_lightning.evaluate.export import export

    print(export(**options))


def lm(sources: list[Path], out: Path, language: str | None, order: int | None, tune: list[str] | None) -> None:
    from ethio_lightning.decode.lm.build import build_lm

    if not sources and not tune:
        raise EthioError("Give text files or shards to build from, or --tune MODEL SHARDS, or both.")
    if sources:
        print(build_lm(sources, out, language, order))
    if tune:
        from ethio_lightning.evaluate.tune import tune_lm

        print(tune_lm(out, tune[0], Path(tune[1])))
