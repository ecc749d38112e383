"""A Kaldi data folder: `wav.scp` and `text`, with `segments`, `utt2spk`, `spk2gender` and `utt2lang` where present."""

from collections.abc import Iterator
from pathlib import Path

from ethio_lightning.data.sources.entry import Entry
from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json
from ethio_lightning.tables import numbered_lines


def _table(path: Path) -> dict[str, str]:
    table: dict[str, str] = {}
    for number, line in numbered_lines(path) if path.exists() else ():
        key, *value = line.split(maxsplit=1)
        if key in table:
            raise EthioError(f"{path}, line {number}: {key!r} is listed twice. Remove one.")
        table[key] = "".join(value)
    return table


def kaldi_entries(folder: Path) -> Iterator[Entry]:
    if not (folder / "text").exists():
        raise EthioError(f"{folder} has a wav.scp but no `text` file of transcripts. Add it.")
    recordings, texts, segments, speakers, genders, languages = (
        _table(folder / name) for name in ("wav.scp", "text", "segments", "utt2spk", "spk2gender", "utt2lang")
    )
    for utterance in dict.fromkeys([*texts, *(segments or recordings)]):
        where = f"{folder}, utterance {utterance}"
        speaker = speakers.get(utterance)
        cells: Json = {"id": utterance, "text": texts.get(utterance), "language": languages.get(utterance)}
        cells |= {"speaker": speaker, "gender": genders.get(speaker or "")}
        recording = utterance
        if utterance in segments:
            fields = segments[utterance].split()
            if len(fields) < 3:
                raise EthioError(f"{where}: its line in `segments` needs a recording, a start and an end.")
            recording, cells["start"], end = fields[:3]
            cells["end"] = None if end.startswith("-1") else end
        cells["audio"] = recordings.get(recording, "")
        problem = None
        if cells["audio"].endswith("|"):
            problem = "wav.scp gives a command, and commands are never run: list the audio file itself"
        elif utterance not in texts:
            problem = "`text` has no transcript for it"
        # Recipes write paths from their own root, two levels above data/train.
        yield Entry(where, cells, (folder, Path(), folder.absolute().parent.parent), problem)
