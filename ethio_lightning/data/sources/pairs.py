"""Recordings that each have a text file of the same name beside them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ethio_lightning.data.sources.entry import Entry
from ethio_lightning.tables import read_text


def transcript_of(recording: Path) -> Path | None:
    names = (recording.with_suffix(".txt"), recording.with_suffix(".TXT"), Path(f"{recording}.txt"))
    return next(filter(Path.is_file, names), None)


def pair_entries(folder: Path, recordings: Sequence[Path]) -> Iterator[Entry]:
    for recording in recordings:
        transcript = transcript_of(recording)
        cells = {
            "audio": recording.relative_to(folder).as_posix(),
            "text": " ".join(read_text(transcript).split()) if transcript else "",
        }
        yield Entry(str(recording), cells, (folder,), None if transcript else "no text file lies beside it")
