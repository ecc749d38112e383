"""The files that a report is made from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from ethio_lightning.config import read_yaml
from ethio_lightning.data.shards import MANIFEST, STAGING, Shards
from ethio_lightning.errors import EthioError, require_format
from ethio_lightning.evaluate.method import read_method
from ethio_lightning.evaluate.result import SYSTEM, Result
from ethio_lightning.files import Json, read_json, read_log
from ethio_lightning.score.counts import Scored
from ethio_lightning.text.languages import in_order

_RUN_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    name: str
    facts: Json
    policy: str
    metrics: list[Json]

    @classmethod
    def read(cls, folder: Path) -> Self:
        facts = read_json(folder / "run.json")
        require_format(facts.get("format_version"), _RUN_FORMAT_VERSION, folder / "run.json")
        policy = read_yaml(folder / "config.yaml")["text"]["policy"]
        return cls(folder.resolve().name, facts, policy, list(read_log(folder / "metrics.jsonl")))

    @property
    def probes(self) -> list[Json]:
        return [row for row in self.metrics if "probe/lid_accuracy" in row]

    @property
    def label(self) -> str:
        return self.name + " (synthetic speech)" * self.facts["synthetic"]


@dataclass(frozen=True)
class Entry:
    """A result under the report's policy."""

    result: Result
    policy: str
    name: str

    @cached_property
    def scored(self) -> Scored:
        return Scored.under(self.policy, self.result.rows)

    @property
    def scores(self) -> Json:
        return dict(self.result.scores[self.policy])

    @property
    def system(self) -> Json:
        return self.result.system

    @property
    def corpus(self) -> Json:
        return self.system.get("corpus") or {}

    @property
    def training(self) -> Json:
        return self.system.get("training") or {}

    @cached_property
    def ids(self) -> frozenset[str]:
        return frozenset(row["id"] for row in self.result.rows)


@dataclass(frozen=True)
class Benchmark:
    """The systems that heard one split of one corpus by one capture path. Only these are compared."""

    entries: list[Entry]

    @property
    def label(self) -> str:
        corpus, capture = self.entries[0].corpus, self.entries[0].system.get("capture")
        parts = [f"{corpus['name']}, {corpus['split']} split" if corpus else "imported rows"]
        parts += [capture] if capture not in {None, "file-replay"} else []
        return ", ".join(parts + ["synthetic speech"] * bool(corpus.get("synthetic")))

    @property
    def languages(self) -> list[str]:
        return in_order(code for entry in self.entries for code in entry.scores["languages"])

    @property
    def is_fleurs(self) -> bool:
        return "fleurs" in self.entries[0].corpus.get("name", "").lower()


@dataclass
class Study:
    policy: str
    runs: list[Run] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    shards: list[Shards] = field(default_factory=list)
    texts: Sequence[Path] = ()
    method: Json | None = None
    attestations: Json = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        inputs: Sequence[Path],
        policy: str | None = None,
        texts: Sequence[Path] = (),
        method: Path | None = None,
        attestations: Path | None = None,
    ) -> Self:
        frozen = read_method(method) if method else None
        study = cls(policy or (frozen or {}).get("policy", "paper"), texts=texts, method=frozen)
        study.attestations = read_yaml(attestations) if attestations else {}
        for folder in {path.resolve(): path for path in inputs}.values():
            if (folder / "run.json").exists():
                study.runs.append(Run.read(folder))
            elif (folder / SYSTEM).exists():
                result = Result.read(folder)
                study.entries.append(Entry(result, study.policy, result.name))
            elif (folder / MANIFEST).exists() or (folder / STAGING).exists():
                study.shards.append(Shards(folder))
            else:
                raise EthioError(
                    f"{folder} is not a run, a result or shards. For another system's rows, make a result with "
                    "`ethio score ROWS --out RESULT`."
                )
        study._number_namesakes()
        return study

    def _number_namesakes(self) -> None:
        seen: Counter[object] = Counter()
        for position, entry in enumerate(self.entries):
            seen[key := (entry.name, self._benchmark_key(entry))] += 1
            if seen[key] > 1:
                self.entries[position] = replace(entry, name=f"{entry.name} ({seen[key]})")

    @staticmethod
    def _benchmark_key(entry: Entry) -> tuple[object, ...]:
        return entry.corpus.get("digest") or entry.ids, entry.corpus.get("split"), entry.system.get("capture")

    @property
    def benchmarks(self) -> list[Benchmark]:
        groups: dict[object, list[Entry]] = {}
        for entry in self.entries:
            groups.setdefault(self._benchmark_key(entry), []).append(entry)
        return [Benchmark(entries) for entries in groups.values()]
