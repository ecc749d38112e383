"""What the benchmark protocol asks to see of each system: operations, tests, strata, latency and provenance."""

from collections.abc import Iterator
from itertools import combinations

from ethio_lightning.errors import EthioError
from ethio_lightning.evaluate.result import TUPLE
from ethio_lightning.report.exhibits import Table
from ethio_lightning.report.study import Benchmark
from ethio_lightning.score.compare import paired_test
from ethio_lightning.score.counts import FAILURES
from ethio_lightning.score.display import ABSENT, p_value, percent, percent_range

_COUNTS = ("clips", "speakers", "words", "substitutions", "deletions", "insertions")
_COUNT_HEADER = ("Clips", "Speakers", "Words", "Sub", "Del", "Ins")
_ALL_PAIRS_UP_TO = 5


def operations(benchmark: Benchmark) -> Table:
    rows = []
    for entry in benchmark.entries:
        scores, statuses = entry.scores, entry.result.scores["statuses"]
        rates = [
            percent(scores["micro_wer"]),
            percent_range(scores["micro_wer_interval"]),
            percent(scores["micro_cer"]),
        ]
        faults = [sum(statuses.get(status, 0) for status in FAILURES), statuses.get("truncated", 0)]
        rows.append([entry.name, *rates, *(scores[name] for name in _COUNTS), *faults])
    dropped = max(entry.scores["dropped_empty_references"] for entry in benchmark.entries)
    return Table(
        "scores",
        "Scores",
        ["System", "WER (%)", "95% interval", "CER (%)", *_COUNT_HEADER, "Failed", "Cut off"],
        rows,
        f"Micro-averaged, under the {benchmark.entries[0].policy} policy. Intervals resample speakers, or clips where "
        "speakers are unknown. Failed clips count as deletions."
        + f" The policy dropped {dropped} rows whose reference is empty."
        * bool(dropped),
    )


def leaderboard(benchmark: Benchmark) -> Table:
    most = max(len(entry.ids) for entry in benchmark.entries)
    whole = [entry for entry in benchmark.entries if len(entry.ids) == most and entry.scores["micro_wer"] is not None]
    rows = [
        [place, entry.name, percent(entry.scores["micro_wer"]), percent_range(entry.scores["micro_wer_interval"])]
        for place, entry in enumerate(sorted(whole, key=lambda entry: entry.scores["micro_wer"]), 1)
    ]
    return Table(
        "leaderboard",
        "Leaderboard",
        ["Rank", "System", "WER (%)", "95% interval"],
        rows,
        "Systems that heard every clip.",
    )


def paired_tests(benchmark: Benchmark) -> Iterator[Table]:
    entries, rows = benchmark.entries, []
    everyone = len(entries) <= _ALL_PAIRS_UP_TO
    for first, second in combinations(entries, 2) if everyone else ((entries[0], other) for other in entries[1:]):
        try:
            test = paired_test(first.scored, second.scored)
        except EthioError:
            continue
        rows.append(
            [
                first.name,
                second.name,
                percent(test["difference"], "+"),
                percent_range(test["interval"]),
                p_value(test["p_value"]),
            ]
        )
    if rows:
        note = (
            "Only between systems with the same clips and references. The p-values are not corrected for their number. "
            "With a handful of speakers the interval can be too narrow: go by the p-value."
        )
        yield Table(
            "paired-tests",
            "Paired tests",
            ["First", "Second", "First less second (WER points)", "95% interval", "p"],
            rows,
            note,
        )


def strata(benchmark: Benchmark) -> Table:
    rows = [
        [entry.name, stratum, name, percent(group["wer"]), percent_range(group["wer_interval"]), percent(group["cer"])]
        + [group[count] for count in _COUNTS]
        for entry in benchmark.entries
        for stratum, groups in entry.scores["strata"].items()
        for name, group in groups.items()
    ]
    header = ["System", "Stratum", "Group", "WER (%)", "95% interval", "CER (%)", *_COUNT_HEADER]
    return Table("strata", "Every stratum", header, rows, folded=True)


def latency(benchmark: Benchmark) -> Iterator[Table]:
    rows = [
        [entry.name, found["count"]]
        + [
            ABSENT if found[name] is None else f"{found[name]:.3f}"
            for name in ("median", "p95", "max", "cold", "real_time_factor")
        ]
        for entry in benchmark.entries
        if (found := entry.result.scores["latency"])
    ]
    if rows:
        note = "One clip at a time, from samples in memory to final text. The first call stands apart, as cold."
        yield Table(
            "latency",
            "Latency (s)",
            ["System", "Clips", "Median", "p95", "Maximum", "Cold", "Real-time factor"],
            rows,
            note,
        )


def _network(observed: dict | None) -> str:
    if observed is None:
        return "not observed"
    if not observed["destinations"]:
        return "finished offline; no audio or text payload was observed in this test"
    return "; ".join(f"{size:,} bytes to {address}" for address, size in observed["destinations"].items())


def systems(benchmark: Benchmark) -> Table:
    rows = []
    for entry in benchmark.entries:
        fields = {name: entry.system.get(name) for name in (*TUPLE, "power_state")}
        fields |= {
            name: entry.system[name]
            for name in ("engine", "max_tokens", "sentences_in_lm")
            if entry.system.get(name) is not None
        }
        fields["network"] = _network(entry.system.get("network"))
        rows += [
            [entry.name, name.replace("_", " "), "missing" if value is None else value]
            for name, value in fields.items()
        ]
    spots = {observed["blind_spots"] for entry in benchmark.entries if (observed := entry.system.get("network"))}
    return Table(
        "systems",
        "System tuples and network observation",
        ["System", "Field", "Value"],
        rows,
        " ".join(sorted(spots)),
        folded=True,
    )
