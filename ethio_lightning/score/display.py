"""Scores as people read them: percentages, in a plain table."""

from collections.abc import Sequence

from ethio_lightning.files import Json
from ethio_lightning.text.languages import language_name
from ethio_lightning.text.policies import POLICIES

ABSENT = "–"


def percent(value: float | None, sign: str = "") -> str:
    return ABSENT if value is None else f"{100 * value:{sign}.2f}"


def percent_range(interval: Sequence[float] | None) -> str:
    return ABSENT if interval is None else f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def p_value(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.3f}"


def plain_table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    aligned = (
        [
            str(cell).rjust(width) if place else str(cell).ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        for row in rows
    )
    return "\n".join("  ".join(cells).rstrip() for cells in aligned)


def scores_text(scores: Json) -> str:
    counts = ("clips", "words", "substitutions", "deletions", "insertions")
    table: list[list[object]] = []
    notes = []
    for policy in POLICIES:
        found = scores[policy]
        table.append([f"{policy} policy", "WER %", "95% interval", "CER %", "Clips", "Words", "Sub", "Del", "Ins"])
        lines = {
            language_name(code) + " (unsupported)" * (code in scores["unsupported_languages"]): language
            for code, language in found["languages"].items()
        }
        lines["All (micro)"] = found | {name: found[f"micro_{name}"] for name in ("wer", "cer", "wer_interval")}
        for name, line in lines.items():
            rates = [percent(line["wer"]), percent_range(line["wer_interval"]), percent(line["cer"])]
            table.append([name, *rates, *(line[count] for count in counts)])
        table += [["All (macro)", percent(found["macro_wer"]), "", percent(found["macro_cer"]), *[""] * 5], [""] * 9]
        if dropped := found["dropped_empty_references"]:
            notes.append(f"The {policy} policy dropped {dropped} rows whose reference is empty.")
    if (accuracy := scores["paper"]["lid_accuracy"]) is not None:
        notes.append(f"LID accuracy: {percent(accuracy)}%")
    if unusual := [f"{count} {status}" for status, count in scores["statuses"].items() if status != "ok"]:
        notes.append(f"Rows not ok, all scored: {', '.join(unusual)}.")
    for policy, test in scores.get("paired_test", {}).items():
        notes.append(
            f"Paired test, {policy} policy: WER less the other system's is {percent(test['difference'], '+')} points "
            f"({percent_range(test['interval'])}), p = {p_value(test['p_value'])}."
        )
    if scores.get("synthetic"):
        notes.append("These figures are for synthetic speech.")
    return "\n".join([plain_table(table), *notes]).rstrip()
