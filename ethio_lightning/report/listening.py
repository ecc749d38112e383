"""The paper's listening test: do native speakers prefer the reference or the hypothesis, blind?"""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import soundfile

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.data.shards import Shards
from ethio_lightning.errors import EthioError, require_format
from ethio_lightning.evaluate.result import Result
from ethio_lightning.files import read_json, replacing, write_json
from ethio_lightning.report.exhibits import spreadsheet
from ethio_lightning.score.display import percent
from ethio_lightning.tables import Columns, read_table
from ethio_lightning.text import faithful
from ethio_lightning.text.languages import in_order, language_name

FORMAT_VERSION = 1
_VERDICTS = ("reference", "hypothesis", "same", "unintelligible")
_INSTRUCTIONS = """\
Listen to each row's audio, and read its two transcripts. In the `choice` column write:
  A or B           for the one that is closer to what you hear
  same             if neither is closer
  unintelligible   if you cannot make the speech out
"""


def make_sheet(result: Path, shards: Path, out: Path, clips: int, seed: int | None) -> str:
    if out.exists():
        raise EthioError(f"{out} exists, and its key may still be needed. Choose another --out.")
    evaluated, opened, chance = Result.read(result), Shards(shards), random.Random(seed)
    places = {place["id"]: place for place in opened.select().to_pylist() if place["samples"]}
    candidates = defaultdict(list)
    for row in evaluated.rows:
        # Without capitals and punctuation, which would give the reference away.
        texts = {side: faithful.for_scoring(row[side], "") for side in ("reference", "hypothesis")}
        same_audio = row["id"] in places and row.get("audio_sha256") in {None, places[row["id"]]["audio_sha256"]}
        if same_audio and all(texts.values()) and texts["reference"] != texts["hypothesis"]:
            candidates[row["language"]].append((row, texts))
    if not candidates or clips < 1:
        raise EthioError(f"No clip of {shards} has a hypothesis in {result} that differs from its reference.")
    lines, key = [["item", "audio", "language", "A", "B", "choice"]], {}
    with replacing(out) as draft:
        (draft / "sheet" / "audio").mkdir(parents=True)
        for code in in_order(candidates):
            chosen = chance.sample(candidates[code], min(clips, len(candidates[code])))
            # The reference is A in half of the rows, so that a liking for one column favours neither side.
            sides = [_VERDICTS[:2][:: 1 if place % 2 else -1] for place in range(len(chosen))]
            chance.shuffle(sides)
            for (row, texts), (first, second) in zip(chosen, sides, strict=True):
                item = f"item-{chance.getrandbits(48):012x}"
                soundfile.write(draft / "sheet" / "audio" / f"{item}.wav", opened.read(places[row["id"]]), SAMPLE_RATE)
                lines.append([item, f"audio/{item}.wav", language_name(code), texts[first], texts[second], ""])
                key[item] = {"id": row["id"], "language": code, "a": first, "b": second}
        (draft / "sheet" / "sheet.csv").write_text(spreadsheet(lines), encoding="utf-8", newline="")
        (draft / "sheet" / "README.txt").write_text(_INSTRUCTIONS)
        write_json(draft / "key.json", {"format_version": FORMAT_VERSION, "system": evaluated.name, "items": key})
    return f"Send {out / 'sheet'} ({len(key)} clips) to each listener, and keep {out / 'key.json'} for `ethio tally`."


def tally_sheets(key_path: Path, sheets: Sequence[Path]) -> list[list[object]]:
    key_path = key_path / "key.json" if key_path.is_dir() else key_path
    key = read_json(key_path)
    require_format(key.get("format_version"), FORMAT_VERSION, key_path)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for sheet in dict.fromkeys(sheets):
        seen = set()
        for number, cells in read_table(sheet, Columns({"item": (), "choice": ("answer",)}, ("item", "choice"))):
            name, choice = str(cells["item"]).strip().casefold(), str(cells["choice"] or "").strip().casefold()
            if name not in key["items"] or name in seen:
                raise EthioError(f"{sheet}, row {number}: {name!r} is there twice, or is not an item of {key_path}.")
            seen.add(name)
            item = key["items"][name]
            verdict = item[choice] if choice in {"a", "b"} else choice
            if choice not in {"a", "b", "same", "unintelligible", ""}:
                raise EthioError(
                    f"{sheet}, row {number}: the choice {cells['choice']!r} is not A, B, same or unintelligible."
                )
            counts[item["language"]][verdict] += 1
    table: list[list[object]] = [
        ["Language", "Answers", *(f"{verdict.capitalize()} %" for verdict in _VERDICTS), "Left blank"]
    ]
    for code in in_order(counts):
        answered = counts[code].total() - counts[code][""]
        shares = [percent(counts[code][verdict] / answered if answered else None) for verdict in _VERDICTS]
        table.append([language_name(code), answered, *shares, counts[code][""]])
    return table
