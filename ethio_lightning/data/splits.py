"""Splitting a corpus that came without splits: by speaker, and the same way every time."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from ethio_lightning.files import Json
from ethio_lightning.text.faithful import for_scoring
from ethio_lightning.text.languages import in_order

HELD_OUT = 0.1
_MOST_HELD_OUT = 0.35


def assign_splits(rows: Sequence[Json]) -> str | None:
    """Give a split to each row that has none, and say how."""
    split_of_speaker = {row["speaker"]: row["split"] for row in rows if row["speaker"] and row["split"]}
    by_language = defaultdict(list)
    for row in rows:
        if not row["split"]:
            by_language[row["language"]].append(row)
    notes = []
    for language in in_order(by_language):
        unsplit = by_language[language]
        groups = [row["speaker"] or _sentence(row) for row in unsplit]
        if any(row["speaker"] for row in unsplit) and _hold_out(Counter(groups), split_of_speaker):
            chosen, how = split_of_speaker, "by speaker"
        else:
            groups, chosen = [_sentence(row) for row in unsplit], {}
            enough = _hold_out(Counter(groups), chosen)
            how = "by sentence, as it has too few known speakers; its scores will flatter the model"
            how = how if enough else "not at all, as it has too few sentences"
        for row, group in zip(unsplit, groups, strict=True):
            row["split"] = chosen.get(group, "train")
        counts = ", ".join(
            f"{split} {count}" for split, count in sorted(Counter(row["split"] for row in unsplit).items())
        )
        notes.append(f"{language} was split {how} ({counts}).")
    return " ".join(notes) or None


def _sentence(row: Json) -> str:
    return f"sentence {for_scoring(row['text'], row['language'])}"


def _hold_out(sizes: Counter[str], chosen: dict[str, str]) -> bool:
    """Add whole groups to `chosen`, in the order of their hashes. False if they cannot fill three splits."""
    total = sizes.total()
    order = sorted(sizes, key=lambda group: hashlib.sha256(group.encode()).digest())
    trial = dict(chosen)
    for split in ("validation", "test"):
        held = sum(sizes[group] for group in order if trial.get(group) == split)
        for group in order:
            if group not in trial and held < HELD_OUT * total and held + sizes[group] <= _MOST_HELD_OUT * total:
                trial[group] = split
                held += sizes[group]
        if not held:
            return False
    trial |= {group: "train" for group in order if group not in trial}
    if all(trial[group] != "train" for group in order):
        return False
    chosen |= trial
    return True
