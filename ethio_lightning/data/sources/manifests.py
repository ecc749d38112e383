"""Corpora that one table describes: plain manifests, Common Voice, NeMo and audiofolders."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ethio_lightning.data.record import SPLITS
from ethio_lightning.data.sources.entry import Entry, seconds
from ethio_lightning.errors import EthioError
from ethio_lightning.tables import Columns, read_table

SYNONYMS = {
    "audio": (
        *("path", "file", "file_name", "filename", "filepath", "file_path", "wav", "wav_filename", "recording"),
        *("audio_path", "audio_file", "audio_filepath", "audio_filename"),
    ),
    "text": ("sentence", "transcript", "transcription"),
    "id": ("utterance_id", "utt_id", "clip_id"),
    "language": ("lang", "locale"),
    "speaker": ("speaker_id", "client_id", "spk", "spk_id", "speaker_name"),
    "gender": ("sex",),
    "split": ("subset", "partition"),
    "start": ("start_time", "begin", "offset"),
    "end": ("end_time",),
}
_COMMON_VOICE_SPLITS = {"train.tsv": "train", "dev.tsv": "validation", "test.tsv": "test"}
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")


def table_entries(path: Path, chosen: Mapping[str, str], split: str | None = None) -> Iterator[Entry]:
    for number, cells in read_table(path, Columns(SYNONYMS, ("audio", "text"), chosen)):
        where = f"{path}, row {number}"
        if "start" in cells and "end" not in cells:
            # NeMo gives an offset and a duration.
            try:
                length = seconds(next((value for name, value in cells.items() if name.lower() == "duration"), None))
                cells["end"] = length and (seconds(cells["start"]) or 0) + length
            except EthioError as error:
                raise EthioError(f"{where}: {error}") from error
        yield Entry(where, {"split": split} | cells, (path.parent, path.parent / "clips"))


def tables_in(folder: Path) -> dict[Path, str | None]:
    """The tables that describe a folder, each with the split that its place implies."""
    if splits := {folder / name: split for name, split in _COMMON_VOICE_SPLITS.items() if (folder / name).exists()}:
        return dict(splits)
    tables = sorted(path for path in folder.rglob("*") if path.suffix.lower() in _TABLE_SUFFIXES)
    if described := [path for path in tables if path.stem.lower() == "metadata"]:
        return {path: _split_of_folder(path.parent.relative_to(folder)) for path in described}
    tables = [path for path in tables if path.parent == folder and not path.name.startswith((".", "~"))]
    tables = [path for path in tables if path.name == "validated.tsv"] or tables
    if len(tables) > 1:
        raise EthioError(
            f"{folder} holds several tables ({', '.join(path.name for path in tables)}). Name the one to pack."
        )
    return dict.fromkeys(tables)


def _split_of_folder(relative: Path) -> str | None:
    return next((part for part in relative.parts if part.lower() in {*SPLITS, "dev", "valid", "val"}), None)
