"""`scores.json`: everything that is computed from one system's rows."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from ethio_lightning.files import Json
from ethio_lightning.score import strata
from ethio_lightning.score.counts import WORDS, Scored, rate, totals, word_errors
from ethio_lightning.score.statistics import Estimate
from ethio_lightning.text.folds import FOLDS
from ethio_lightning.text.languages import in_order
from ethio_lightning.text.policies import POLICIES

FORMAT_VERSION = 1


def _estimate(scored: Scored, members: NDArray[np.intp], seed: int = 0) -> Estimate | None:
    counts = scored.counts[members]
    return Estimate.of_ratio(word_errors(counts), counts[:, WORDS], scored.units[members], seed)


def _group(scored: Scored, members: NDArray[np.intp]) -> Json:
    estimate = _estimate(scored, members)
    speakers = {scored.rows[position].get("speaker") for position in members.tolist()} - {None}
    sizes = {"clips": len(members), "speakers": len(speakers)}
    return totals(scored.counts[members]) | sizes | {"wer_interval": estimate and estimate.interval(floor=0)}


def lid_accuracy(rows: Sequence[Json]) -> float | None:
    """Over all clips, a missing tag being an error. None for a system that does not identify languages."""
    if not any("predicted_language" in row for row in rows):
        return None
    return fmean(row.get("predicted_language") == row["language"] for row in rows)


def _lid_confusion(rows: Sequence[Json]) -> Json | None:
    if lid_accuracy(rows) is None:
        return None
    confusion: dict[str, Counter[str]] = {code: Counter() for code in in_order(row["language"] for row in rows)}
    for row in rows:
        confusion[row["language"]][row.get("predicted_language") or "none"] += 1
    return {code: dict(sorted(counts.items())) for code, counts in confusion.items()}


def _gender_gap(scored: Scored, members: NDArray[np.intp]) -> Json:
    """Male less female. A gender with no clips is None, and so is the gap."""
    genders = np.array([scored.rows[position].get("gender") for position in members.tolist()])
    result: Json = {"male": None, "female": None, "gap": None, "gap_interval": None}
    estimates = []
    for seed, gender in enumerate(("male", "female")):
        group = members[genders == gender]
        if (counts := scored.counts[group])[:, WORDS].any():
            counts = counts[counts[:, WORDS] > 0]
            result[gender] = _group(scored, group) | {"mean_clip_wer": fmean(word_errors(counts) / counts[:, WORDS])}
            estimates.append(_estimate(scored, group, seed))
    if len(estimates) == 2:
        male, female = estimates
        result["gap"] = result["male"]["wer"] - result["female"]["wer"]
        result["gap_interval"] = male and female and male.minus(female).interval()
    return result


def _folded(scored: Scored, members: NDArray[np.intp]) -> Json:
    def folded_words(texts: list[str], name: str) -> list[list[str]]:
        split = [texts[position].split() for position in members.tolist()]
        table = {word: FOLDS[name](word) for word in {word for words in split for word in words}}
        return [[table[word] for word in words] for words in split]

    words = int(scored.counts[members, WORDS].sum())
    return {
        name: rate(
            sum(
                map(Levenshtein.distance, folded_words(scored.references, name), folded_words(scored.hypotheses, name))
            ),
            words,
        )
        for name in FOLDS
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _policy_scores(rows: Sequence[Json], scored: Scored) -> Json:
    everything = np.arange(len(scored.rows))
    overall = _group(scored, everything)
    members = {name: scored.groups(label) for name, label in strata.labels(rows).items()}
    groups = {
        name: {value: _group(scored, found[value]) for value in sorted(found, key=strata.group_order)}
        for name, found in members.items()
    }
    by_language, script = members["language"], strata.scripts(rows)
    languages = {code: groups["language"][code] for code in in_order(by_language)}
    return {
        "micro_wer": overall.pop("wer"),
        "micro_wer_interval": overall.pop("wer_interval"),
        "macro_wer": _mean([language["wer"] for language in languages.values()]),
        "micro_cer": overall.pop("cer"),
        "macro_cer": _mean([language["cer"] for language in languages.values()]),
        "lid_accuracy": lid_accuracy(rows),
        **overall,
        "dropped_empty_references": len(rows) - len(scored.rows),
        "languages": languages,
        "strata": groups | {"language": languages},
        "gender_gap": {code: _gender_gap(scored, by_language[code]) for code in languages}
        | {"all": _gender_gap(scored, everything)},
        "folds": {code: _folded(scored, by_language[code]) for code in languages if script[code] == "latin"},
    }


def _latency(rows: Sequence[Json]) -> Json | None:
    """Of the clips that were timed alone. numpy's default quantile is R-7."""
    timed = [row for row in rows if row.get("seconds") is not None]
    warm = [row for row in timed if not row.get("cold")]
    if not warm:
        return None
    seconds = [row["seconds"] for row in warm]
    with_length = [row for row in warm if row.get("duration")]
    return {
        "count": len(warm),
        "median": float(np.median(seconds)),
        "p95": float(np.quantile(seconds, 0.95)),
        "max": max(seconds),
        "real_time_factor": rate(
            sum(row["seconds"] for row in with_length), sum(row["duration"] for row in with_length)
        ),
        "cold": max((row["seconds"] for row in timed if row.get("cold")), default=None),
    }


def score_rows(rows: Sequence[Json]) -> Json:
    unsupported = {row["language"] for row in rows if row.get("status") == "unsupported"}
    return {
        "format_version": FORMAT_VERSION,
        **{name: _policy_scores(rows, Scored.under(name, rows)) for name in POLICIES},
        "statuses": dict(sorted(Counter(row.get("status", "ok") for row in rows).items())),
        "unsupported_languages": in_order(unsupported),
        "lid_confusion": _lid_confusion(rows),
        "latency": _latency(rows),
    }
