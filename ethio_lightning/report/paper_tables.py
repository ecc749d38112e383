"""The paper's Tables 3 to 7 and its section 5.2, for one benchmark, with the published figures below ours."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from ethio_lightning.report import published
from ethio_lightning.report.exhibits import Table
from ethio_lightning.report.study import Benchmark, Entry
from ethio_lightning.score.compare import paired_test
from ethio_lightning.score.display import ABSENT, p_value, percent, percent_range
from ethio_lightning.text.languages import in_order, language_name

MEASURED = "measured"
_PUBLISHED_NOTE = (
    "Published rows are the paper's, on {}; they compare with ours only on that corpus and under the paper policy."
)


def size(parameters: float | None) -> str:
    if not parameters:
        return ABSENT
    return f"{parameters / 1e9:.1f}B" if parameters >= 1e9 else f"{parameters / 1e6:.{0 if parameters >= 1e7 else 1}f}M"


def _decimals(values: Sequence[float | None]) -> list[str]:
    return [ABSENT if value is None else f"{value:.2f}" for value in values]


def _by_language(entry: Entry, languages: Sequence[str]) -> list[str]:
    found, lacking = entry.scores["languages"], entry.result.scores["unsupported_languages"]
    return [percent(found.get(code, {}).get("wer")) + "†" * (code in lacking) for code in languages]


def wer_by_language(benchmark: Benchmark) -> Table:
    fleurs = benchmark.is_fleurs
    theirs = ("amh", "orm") if fleurs else published.LANGUAGES
    languages = in_order([*benchmark.languages, *theirs])
    rows = []
    for entry in benchmark.entries:
        whole = list(entry.scores["languages"]) == benchmark.languages
        averages = [percent(entry.scores[name] if whole else None) for name in ("macro_wer", "micro_wer")]
        rows.append(
            [entry.name, MEASURED, size(entry.system.get("parameters")), *_by_language(entry, languages), *averages]
        )
    for name, (parameters, *rates) in published.WAXAL_WER.items():
        if fleurs and name not in published.FLEURS_WER:
            continue
        found = dict(zip(theirs, published.FLEURS_WER[name] if fleurs else rates, strict=False))
        cells = _decimals([*map(found.get, languages), None if fleurs else rates[-1], None])
        rows.append([name, published.SOURCE, size(parameters), *cells])
    number = 4 if fleurs else 3
    return Table(
        f"table-{number}-wer",
        f"Table {number}. WER (%) by language",
        ["System", "Source", "Size", *map(language_name, languages), "Macro", "Micro"],
        rows,
        "Macro is the mean of the languages, as in the paper; micro pools all words. † The model does not have the "
        "language. " + _PUBLISHED_NOTE.format("FLEURS" if fleurs else "WAXAL"),
    )


def monolingual(benchmark: Benchmark) -> Iterator[Table]:
    alone: dict[str, dict[str, float | None]] = {}
    for entry in benchmark.entries:
        if len(trained := entry.training.get("languages", [])) == 1 and trained[0] in entry.scores["languages"]:
            alone.setdefault(entry.training["encoder"], {}).setdefault(
                trained[0], entry.scores["languages"][trained[0]]["wer"]
            )
    together = [
        e for e in benchmark.entries if len(e.training.get("languages", [])) > 1 and e.training["encoder"] in alone
    ]
    if not together:
        return
    languages, rows = published.LANGUAGES, []
    for entry in together:
        rows.append([entry.name, MEASURED, *_by_language(entry, languages), percent(entry.scores["macro_wer"])])
    for encoder, rates in alone.items():
        known = [rate for code in benchmark.languages if (rate := rates.get(code)) is not None]
        macro = fmean(known) if len(known) == len(benchmark.languages) else None
        rows.append(
            [
                f"one {encoder} for each language",
                MEASURED,
                *(percent(rates.get(code)) for code in languages),
                percent(macro),
            ]
        )
    best = "Ethio-ASR (w2v-bert-2.0)"
    rows.append([best, published.SOURCE, *_decimals(published.WAXAL_WER[best][1:])])
    rows.append(["one w2v-bert-2.0 for each language", published.SOURCE, *_decimals(published.MONOLINGUAL_WER)])
    header = ["System", "Source", *map(language_name, languages), "Macro"]
    yield Table(
        "monolingual",
        "Section 5.2. WER (%) of multilingual and monolingual models",
        header,
        rows,
        _PUBLISHED_NOTE.format("WAXAL"),
    )


def lid(benchmark: Benchmark) -> Iterator[Table]:
    # Naming the language is no feat for a model that was trained and tested on one of several.
    whole = [entry for entry in benchmark.entries if list(entry.scores["languages"]) == benchmark.languages]
    entries = [entry for entry in whole if entry.scores["lid_accuracy"] is not None]
    if not entries:
        return
    rows = [[entry.name, MEASURED, percent(entry.scores["lid_accuracy"])] for entry in entries]
    rows += [[name, published.SOURCE, f"{accuracy:.2f}"] for name, accuracy in published.LID_ACCURACY.items()]
    note = "Over all clips; a missing tag is an error. Published rows are for WAXAL."
    yield Table("table-5-lid", "Table 5. Language identification", ["System", "Source", "Accuracy (%)"], rows, note)
    confusions: list[tuple[str, str, dict[str, int]]] = [
        (entry.name, code, counts) for entry in entries for code, counts in entry.result.scores["lid_confusion"].items()
    ]
    guesses = [
        *in_order([*benchmark.languages, *(code for _, _, counts in confusions for code in counts if code != "none")]),
        "none",
    ]
    cells = [
        [name, language_name(code), *(counts.get(guess, 0) for guess in guesses)] for name, code, counts in confusions
    ]
    header = ["System", "Spoken", *map(language_name, guesses)]
    yield Table("lid-confusion", "Clips by spoken and predicted language", header, cells, folded=len(entries) > 2)


def _with_interval(entry: Entry) -> list[str]:
    return [percent(entry.scores["micro_wer"]), percent_range(entry.scores["micro_wer_interval"])]


def lid_ablation(benchmark: Benchmark) -> Iterator[Table]:
    def twins(first: Entry, second: Entry) -> bool:
        same = all(first.training.get(key) == second.training.get(key) for key in ("settings_digest", "encoder"))
        alike = same and first.ids == second.ids and first.system["lm_digest"] == second.system["lm_digest"]
        return alike and first.training.get("lid_token") is True and second.training.get("lid_token") is False

    rows = [
        [
            first.name,
            MEASURED,
            *_with_interval(first),
            *_with_interval(second),
            p_value(paired_test(first.scored, second.scored)["p_value"]),
        ]
        for first in benchmark.entries
        for second in benchmark.entries
        if twins(first, second)
    ]
    if not rows:
        return
    for name, (with_token, reach, without, other_reach) in published.LID_ABLATION.items():
        cells = [
            [f"{rate:.2f}", f"{rate - half:.1f} to {rate + half:.1f}"]
            for rate, half in ((with_token, reach), (without, other_reach))
        ]
        rows.append([name, published.SOURCE, *cells[0], *cells[1], ABSENT])
    yield Table(
        "table-6-lid-token",
        "Table 6. WER (%) with and without the language token",
        ["System", "Source", "With", "95% interval", "Without", "95% interval", "p"],
        rows,
        "Micro-averaged; 1,000 resamples of speakers. Published rows are for WAXAL, "
        "where the paper gives p > 0.45 for each.",
    )


def gender(benchmark: Benchmark) -> Iterator[Table]:
    rows = []
    for entry in benchmark.entries:
        for code, gap in entry.scores["gender_gap"].items():
            if (gap["male"] or gap["female"]) and (code != "all" or len(entry.scores["languages"]) > 1):
                rates = [
                    [percent(gap[name][kind]) if gap[name] else "absent" for name in ("male", "female")]
                    for kind in ("wer", "mean_clip_wer")
                ]
                rows.append(
                    [
                        entry.name,
                        MEASURED,
                        language_name(code),
                        *rates[0],
                        percent(gap["gap"], "+"),
                        percent_range(gap["gap_interval"]),
                        *rates[1],
                    ]
                )
    if not rows:
        return
    for name, languages in published.GENDER_WER.items():
        rows += [
            [name, published.SOURCE, language_name(code), *[ABSENT] * 4, *_decimals(rates)]
            for code, rates in languages.items()
        ]
    yield Table(
        "table-7-gender",
        "Table 7. WER (%) by gender",
        [
            "System",
            "Source",
            "Language",
            "Male",
            "Female",
            "Gap",
            "95% interval",
            "Male, clip mean",
            "Female, clip mean",
        ],
        rows,
        "The gap is male less female, pooled over words. The paper averaged each clip's WER, "
        "as the last two columns do. "
        "Published rows are for WAXAL.",
        folded=len(benchmark.entries) > 3,
    )
