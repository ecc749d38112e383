"""The ten publication gates. Each yields what is wrong and what to do next, and passes if that is nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from ethio_lightning.errors import EthioError
from ethio_lightning.evaluate.method import covers
from ethio_lightning.evaluate.result import TUPLE
from ethio_lightning.files import digest
from ethio_lightning.report.bundle import DISCLOSURES, Bundle, answer, listed
from ethio_lightning.report.privacy import find_leaks, private_names
from ethio_lightning.report.study import Study
from ethio_lightning.score.counts import totals, word_errors

_PROBLEMS_SHOWN = 3


@dataclass(frozen=True)
class Gate:
    name: str
    problems: list[str]


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """Myers' bit-parallel method, written here so that it shares no code with the scorer."""
    positions: dict[str, int] = {}
    for index, word in enumerate(first):
        positions[word] = positions.get(word, 0) | 1 << index
    everything = (1 << len(first)) - 1
    rises, falls = everything, 0
    for word in second:
        matches = positions.get(word, 0) | falls
        level = ((matches & rises) + rises) ^ rises | matches
        up, down = (falls | ~(level | rises)) << 1 | 1, (rises & level) << 1
        rises, falls = (down | ~(level | up)) & everything, up & level & everything
    return len(second) + rises.bit_count() - falls.bit_count()


def _method_frozen_first(study: Study, _: Bundle) -> Iterator[str]:
    if (method := study.method) is None:
        yield "Run `ethio freeze SHARDS`, then pass its --method to `ethio evaluate` and to this report."
        return
    if method["policy"] != study.policy:
        yield f"The method's policy is {method['policy']}. Report under that one."
    for entry in study.entries:
        recorded = entry.system.get("method_digest") == digest(method) and covers(method, entry.corpus)
        if not recorded or entry.system.get("started_at", "") < method["frozen_at"]:
            yield f"{entry.name} did not run under this method. Evaluate it again with --method."


def _corpus_pinned(study: Study, _: Bundle) -> Iterator[str]:
    given = {shards.digest: shards for shards in study.shards}
    for corpus_digest, name in {entry.corpus.get("digest"): entry.name for entry in study.entries}.items():
        if corpus_digest not in given:
            yield f"Add the shards that {name} ran on to this report's inputs."
            continue
        shards = given[corpus_digest]
        source = shards.manifest["source"]
        if not source["sha256"] or (
            "/" in source["name"] and not re.fullmatch("[0-9a-f]{40}", source["revision"] or "")
        ):
            yield f"The source of {shards.name} has no fixed revision or SHA-256. Pack it again."
        try:
            shards.verify()
        except EthioError:
            yield f"A shard of {shards.name} no longer matches its SHA-256. Run the same `ethio pack` again."


def _differing(study: Study, field: str) -> Iterator[tuple[str, str]]:
    """Each system whose `field` differs, on some clip, from that of an earlier system on the same benchmark."""
    for benchmark in study.benchmarks:
        first: dict[str, object] = {}
        for entry in benchmark.entries:
            if odd := [
                row["id"] for row in entry.result.rows if first.setdefault(row["id"], row.get(field)) != row.get(field)
            ]:
                yield entry.name, odd[0]


def _references_reviewed(study: Study, _: Bundle) -> Iterator[str]:
    if len({name.casefold() for name in listed(study, "references_reviewed_by")}) < 2:
        yield "Have two people review the references, and name them under references_reviewed_by in --attestations."
    for name, clip in _differing(study, "reference"):
        yield f"{name} has another reference for {clip}. Score it with --shards."


def _inputs_comparable(study: Study, _: Bundle) -> Iterator[str]:
    for entry in study.entries:
        if not any(row.get("audio_sha256") for row in entry.result.rows):
            yield f"{entry.name} has no audio digests. Score it with --shards."
    for name, clip in _differing(study, "audio_sha256"):
        yield f"{name} heard other audio for {clip}. Give it the same shards, or declare another capture path."


def _provenance_complete(study: Study, _: Bundle) -> Iterator[str]:
    for entry in study.entries:
        if missing := [name for name in (*TUPLE, "power_state") if not entry.system.get(name)]:
            yield f"{entry.name} lacks {', '.join(missing)}. Give each with `ethio score --system FIELD=VALUE`."


def _failures_retained(study: Study, _: Bundle) -> Iterator[str]:
    for entry in study.entries:
        if digest(sorted(entry.ids)) != entry.corpus.get("ids_digest"):
            yield (
                f"The rows of {entry.name} are not exactly the split's clips. Score it with --shards, "
                "which keeps the missing ones."
            )


def _operations_reconcile(study: Study, _: Bundle) -> Iterator[str]:
    for entry in study.entries:
        scored = entry.scored
        distances = [
            edit_distance(said.split(), heard.split())
            for said, heard in zip(scored.references, scored.hypotheses, strict=True)
        ]
        recounted = totals(scored.counts)
        if distances != word_errors(scored.counts).tolist():
            yield (
                f"The operations of {entry.name} do not add up to the edit distance. "
                "That is a fault of ours: please report it."
            )
        elif any(
            recounted[name] != entry.scores[name] for name in ("words", "substitutions", "deletions", "insertions")
        ):
            yield (
                f"The operations in scores.json of {entry.name} are not those of its rows. Evaluate or score it again."
            )


def _privacy_review(study: Study, bundle: Bundle) -> Iterator[str]:
    if not listed(study, "privacy_reviewed_by"):
        yield "Have a person read the rows, and name them under privacy_reviewed_by in --attestations."
    names = private_names(bundle.pseudonyms.speakers, listed(study, "private_names"))
    for leak in find_leaks(bundle.files, names, listed(study, "allowed")):
        yield f"The sanitizer found {leak}. Remove it, or list it under `allowed`."


def _conflict_disclosed(study: Study, _: Bundle) -> Iterator[str]:
    if missing := [key for key in DISCLOSURES if not answer(study, key)]:
        yield f"Fill in {', '.join(missing)} in --attestations."


def _data_ships_with_claims(study: Study, bundle: Bundle) -> Iterator[str]:
    if not answer(study, "correction_channel"):
        yield "Say under correction_channel in --attestations where readers can report a mistake."
        return
    operations = {"words", "substitutions", "deletions", "insertions"}
    for entry, recomputed in zip(study.entries, bundle.aggregates, strict=True):
        if any(
            recomputed[study.policy].get(key) != value for key, value in entry.scores.items() if key not in operations
        ):
            yield f"The scores of {entry.name} do not recompute from its rows. Evaluate or score it again."


GATES: dict[str, Callable[[Study, Bundle], Iterator[str]]] = {
    "Method frozen first": _method_frozen_first,
    "Corpus pinned": _corpus_pinned,
    "References reviewed": _references_reviewed,
    "Inputs comparable": _inputs_comparable,
    "Provenance complete": _provenance_complete,
    "Failures retained": _failures_retained,
    "Operations reconcile": _operations_reconcile,
    "Privacy review": _privacy_review,
    "Conflict disclosed": _conflict_disclosed,
    "Data ships with claims": _data_ships_with_claims,
}


def check_gates(study: Study, bundle: Bundle) -> list[Gate]:
    if not study.entries:
        return [Gate(name, ["Add a result of `ethio evaluate` to this report's inputs."]) for name in GATES]
    return [Gate(name, list(islice(check(study, bundle), _PROBLEMS_SHOWN))) for name, check in GATES.items()]
