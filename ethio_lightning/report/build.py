"""`ethio report`: one page that opens offline, with each table and figure as files beside it."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import jinja2
import matplotlib

from ethio_lightning import __version__
from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json, read_json, replacing, write_json, write_text
from ethio_lightning.report import corpus, drawing, dynamics, figures, paper_tables, protocol_tables
from ethio_lightning.report.bundle import DISCLOSURES, TEMPLATE, Bundle, answer
from ethio_lightning.report.errors import Errors, error_tables
from ethio_lightning.report.exhibits import Exhibit, Table
from ethio_lightning.report.gates import check_gates
from ethio_lightning.report.study import Benchmark, Study

FORMAT_VERSION = 1
PAGE, _LISTING = "index.html", "report.json"
_CAPTURES = ("file-replay", "device-capture", "natural-dictation")


@dataclass
class Section:
    title: str
    exhibits: Iterable[Exhibit]
    note: str = ""
    name: str = ""
    """Tells its files from those of other sections of its kind."""
    saved: list[Json] = field(default_factory=list)


def _benchmark_exhibits(benchmark: Benchmark, errors: list[Errors], *, ranked: bool) -> Iterator[Exhibit]:
    if ranked:
        yield protocol_tables.leaderboard(benchmark)
    yield protocol_tables.operations(benchmark)
    yield from protocol_tables.paired_tests(benchmark)
    yield paper_tables.wer_by_language(benchmark)
    yield from figures.wer_against_size(benchmark)
    yield from paper_tables.monolingual(benchmark)
    yield from paper_tables.lid(benchmark)
    yield from paper_tables.lid_ablation(benchmark)
    yield from paper_tables.gender(benchmark)
    yield from figures.folds(benchmark)
    yield from protocol_tables.latency(benchmark)
    yield protocol_tables.strata(benchmark)
    yield from error_tables(errors)
    yield protocol_tables.systems(benchmark)


def _limitations(study: Study) -> list[str]:
    if not study.entries:
        return []
    platforms = sorted(
        {
            f"{entry.system.get('os') or 'an unknown OS'} on {entry.system.get('device') or 'an unknown device'}"
            for entry in study.entries
        }
    )
    lines = [f"Only these platforms were run: {'; '.join(platforms)}."]
    if absent := [name for name in _CAPTURES if all(entry.system.get("capture") != name for entry in study.entries)]:
        lines.append(f"These capture paths were not run: {', '.join(absent)}.")
    if any(entry.corpus.get("synthetic") for entry in study.entries):
        lines.append("Figures on synthetic speech show that the software works. They say nothing about real speech.")
    return [
        *lines,
        "A corpus cannot stand for speakers, varieties, microphones, rooms or styles of speech that it does not hold.",
    ]


def _save(sections: list[Section], out: Path) -> list[str]:
    """Write each exhibit's files, note in its section what the page needs of it, and give the files' names."""
    used: Counter[str] = Counter()
    written: list[str] = []
    for section in sections:
        for exhibit in section.exhibits:
            stem = "-".join(re.findall("[a-z0-9]+", f"{exhibit.slug} {section.name}".lower()))[:100]
            used[stem] += 1
            stem += f"-{used[stem]}" * (used[stem] > 1)
            if isinstance(exhibit, Table):
                whole = Table(stem, f"{exhibit.title} ({section.title})", exhibit.header, exhibit.rows, exhibit.note)
                files = {f"{stem}.csv": whole.csv().encode(), f"{stem}.tex": whole.latex().encode()}
            else:
                files = {f"{stem}.{kind}": exhibit.render(kind) for kind in ("pdf", "png")}
            for name, content in files.items():
                with replacing(out / name) as draft:
                    draft.write_bytes(content)
            image = base64.b64encode(files.get(f"{stem}.png", b"")).decode()
            section.saved.append({"exhibit": exhibit, "stem": stem, "files": list(files), "image": image})
            written += files
    return written


def _earlier_files(out: Path) -> list[str]:
    if (out / _LISTING).exists():
        return list(read_json(out / _LISTING)["files"])
    if (out / PAGE).exists():
        raise EthioError(f"{out} holds an {PAGE} that is not a report of ours. Choose another --out.")
    return []


def build_report(study: Study, out: Path, *, leaderboard: bool = False, bundle: Path | None = None) -> Path:
    earlier, public = _earlier_files(out), Bundle(study)
    gates = check_gates(study, public)
    failing = [gate for gate in gates if gate.problems]
    sections, explorer = [], []
    for benchmark in study.benchmarks:
        errors = [Errors(entry) for entry in benchmark.entries]
        sections.append(
            Section(
                f"Results: {benchmark.label}",
                _benchmark_exhibits(benchmark, errors, ranked=leaderboard and not failing),
                name=benchmark.entries[0].corpus.get("name", "") * (len(study.benchmarks) > 1),
            )
        )
        explorer += [{"name": f"{found.entry.name}: {benchmark.label}", "data": found.packed()} for found in errors]
    if study.runs:
        curves = (
            replace(exhibit, slug=f"{exhibit.slug}-{run.name}" if len(study.runs) > 1 else exhibit.slug)
            for run in study.runs
            for exhibit in dynamics.learning_curves(run)
        )
        sections.append(Section("Training", curves, dynamics.NOTE))
    sections += [
        Section(
            f"Corpus: {corpus.label_of(shards)}",
            corpus.corpus_exhibits(shards, study.texts),
            name=shards.name * (len(study.shards) > 1),
        )
        for shards in study.shards
    ]
    if study.texts and not study.shards:
        sections.append(Section("Reference texts", corpus.text_exhibits(study.texts)))
    with matplotlib.rc_context(drawing.style()):
        written = _save(sections, out)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ethio_lightning", "report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = templates.get_template("page.html").render(
        version=__version__,
        policy=study.policy,
        gates=gates,
        failing=failing,
        disclosures={key: answer(study, key) for key in (*DISCLOSURES, "correction_channel") if answer(study, key)},
        sections=sections,
        explorer=explorer,
        limitations=_limitations(study),
        font=base64.b64encode(drawing.web_font()).decode(),
    )
    listing = {
        "format_version": FORMAT_VERSION,
        "draft": bool(failing),
        "gates": {gate.name: gate.problems for gate in gates},
    }
    write_json(out / _LISTING, listing | {"files": written})
    write_text(out / PAGE, page)
    if not (out / "attestations.template.yaml").exists():
        write_text(out / "attestations.template.yaml", TEMPLATE)
    for stale in set(earlier) - set(written):
        (out / Path(stale).name).unlink(missing_ok=True)
    if failing and (leaderboard or bundle):
        reasons = "".join(f"\n  {gate.name}: {gate.problems[0]}" for gate in failing)
        raise EthioError(
            f"A {'bundle' if bundle else 'leaderboard'} needs all ten gates. The draft is {out / PAGE}.{reasons}"
        )
    if bundle:
        public.write(bundle)
    return out / PAGE
