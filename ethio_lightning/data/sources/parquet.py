"""WAXAL, in both its layouts, and FLEURS: from the hub or from a folder of their parquet files."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from ethio_lightning import hub
from ethio_lightning.data.record import OpenPart, Part, Record, Source, make_row, split_name
from ethio_lightning.data.shards import INDEX, STAGING
from ethio_lightning.errors import EthioError, first_line
from ethio_lightning.files import Json, read_json, sha256, write_json
from ethio_lightning.progress import Bar
from ethio_lightning.text.languages import LANGUAGES, language_code

_SPLIT = "(?P<split>train|validation|test)"
_FLEURS_CODES = {"am_et": "amh", "om_et": "orm"}
_FLEURS_GENDERS = {0: "male", 1: "female", 2: "other"}
_LISTING = "fetched.json"


@dataclass(frozen=True)
class Corpus:
    repository: str
    files: str
    """A pattern that the labelled files of our languages match, and `unlabeled` does not."""
    revision: str | None = None


CORPORA = {
    "waxal": Corpus("google/WaxalNLP", rf"data/ASR/({'|'.join(LANGUAGES)})/\1-{_SPLIT}-[\w-]+\.parquet"),
    "waxal-paper": Corpus("badrex/waxalNLP-ethiopic-final", rf"data/{_SPLIT}-[\w-]+\.parquet", "c5a7948"),
    "fleurs": Corpus("google/fleurs", rf"parquet-data/({'|'.join(_FLEURS_CODES)})/{_SPLIT}-[\w-]+\.parquet"),
}


@dataclass(frozen=True)
class Selection:
    """The languages and splits to take; all of them where empty."""

    languages: Sequence[str] = ()
    splits: Sequence[str] = ()

    def takes_file(self, name: str) -> bool:
        split, language = _split_of(name), _language_of(name)
        if split is None or (self.splits and split not in self.splits):
            return False
        return language is None or language in (self.languages or LANGUAGES)

    def files_among(self, names: Sequence[str], source: str | Path) -> list[str]:
        if chosen := [name for name in names if self.takes_file(name)]:
            return chosen
        wanted = " ".join([*self.languages, *self.splits]) or "train, validation or test"
        raise EthioError(f"{source} has no labelled parquet files for {wanted}. Check --language and --split.")


def _split_of(name: str) -> str | None:
    found = re.search(rf"(?:^|[-/]){_SPLIT}[-./]", name)
    return split_name(found["split"]) if found and "unlabeled" not in name else None


def _language_of(name: str) -> str | None:
    """What the file's place says. Other languages of WAXAL and FLEURS keep their own codes, and so are passed over."""
    path = PurePosixPath(name)
    if re.fullmatch("[a-z]{2,3}_[a-z0-9_]{2,7}", path.parent.name):
        return _FLEURS_CODES.get(path.parent.name, path.parent.name)
    return found[1] if (found := re.match(rf"([a-z]{{3}})-{_SPLIT}", path.name)) else None


def fetched_folder(name: str) -> Path:
    return Path(os.environ.get("ETHIO_CORPORA", "corpora"), name)


def _listing(name: str) -> Json:
    if (fetched := fetched_folder(name) / _LISTING).exists():
        return read_json(fetched)
    corpus = CORPORA[name]
    revision, files = hub.list_corpus(name, corpus.repository, corpus.revision)
    files = [file for file in files if re.fullmatch(corpus.files, file)]
    return {"repository": corpus.repository, "revision": revision, "files": files}


def fetch(name: str, selection: Selection) -> Path:
    """Download a corpus to where `hub_source` looks first."""
    folder = fetched_folder(name)
    hub.keep_transfers_in(folder / ".cache")
    listing = _listing(name)
    files = selection.files_among(listing["files"], name)
    write_json(folder / _LISTING, listing)
    with Bar(f"Fetching {name}", len(files)) as bar:
        for file in files:
            if not (folder / file).exists():
                hub.download_corpus_file(name, listing["repository"], listing["revision"], file, folder)
            bar.advance()
    return folder


def hub_source(name: str, selection: Selection, staging: Path) -> Source:
    hub.keep_transfers_in(staging)
    listing = _listing(name)
    repository, revision = listing["repository"], listing["revision"]

    @contextmanager
    def download(file: str) -> Iterator[OpenPart]:
        kept = fetched_folder(name) / file
        path = kept if kept.exists() else hub.download_corpus_file(name, repository, revision, file, staging)
        with _open(path, file, selection) as part:
            yield part
        if path != kept:
            path.unlink()

    files = selection.files_among(listing["files"], name)
    return Source(repository, [Part(file, revision, partial(download, file)) for file in files], revision)


def files_under(source: Path) -> list[Path]:
    """Without what packing itself writes: an index, or a download in its hidden folder."""
    if not source.is_dir():
        return [source] if source.suffix == ".parquet" and source.exists() else []
    found = (path for path in source.rglob("*.parquet") if path.name != INDEX)
    return sorted(path for path in found if STAGING not in path.relative_to(source).parts)


def folder_source(source: Path, selection: Selection) -> Source:
    folder = source.absolute() if source.is_dir() else source.absolute().parent
    paths = files_under(source.absolute())
    # FLEURS names the language only in the folder, which may be the one that was given.
    root = folder.parent if folder.name in _FLEURS_CODES else folder
    files = selection.files_among([path.relative_to(root).as_posix() for path in paths], source)
    parts = [
        Part(file, str((root / file).stat().st_size), partial(_open, root / file, file, selection)) for file in files
    ]
    listing = read_json(folder / _LISTING) if (folder / _LISTING).exists() else {}
    return Source(listing.get("repository", "parquet files"), parts, listing.get("revision"))


@contextmanager
def _open(path: Path, name: str, selection: Selection) -> Iterator[OpenPart]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            if missing := {"audio", "transcription"} - set(file.schema_arrow.names):
                raise EthioError(f"{path} has no {min(missing)!r} column, so it is neither WAXAL nor FLEURS.")
            yield OpenPart(sha256(path), file.metadata.num_rows, _records(file, name, selection))
    except pa.ArrowInvalid as error:
        raise EthioError(f"{path} is not a whole parquet file ({first_line(error)}). Download it again.") from error


def _records(file: pq.ParquetFile, name: str, selection: Selection) -> Iterator[Record]:
    split = _split_of(name)
    readings: Counter[str] = Counter()
    rows = (cells for batch in file.iter_batches(16, use_threads=False) for cells in batch.to_pylist())
    for number, cells in enumerate(rows, 1):
        try:
            language = _language_of(name) or language_code(cells.get("language") or "")
        except EthioError as error:
            raise EthioError(f"{name}, row {number}: {error}") from error
        if selection.languages and language not in selection.languages:
            continue
        if "raw_transcription" in cells:
            # FLEURS's id names the sentence, which several people read.
            sentence = f"{language}-{split}-{cells['id']}"
            readings[sentence] += 1
            fields = {
                "id": f"{sentence}-{readings[sentence]}",
                "text": cells["raw_transcription"],
                "gender": _FLEURS_GENDERS.get(cells.get("gender", -1)),
                "sentence_id": cells["id"],
            }
        else:
            fields = {
                "id": cells.get("id") or f"{name}:{number}",
                "text": cells["transcription"],
                "speaker": cells.get("speaker_id"),
                "gender": cells.get("gender"),
            }
        audio = cells["audio"].get("bytes") if isinstance(cells["audio"], dict) else cells["audio"]
        audio = audio if isinstance(audio, bytes) else b""
        yield Record(make_row(fields, language, split), audio, problem=None if audio else "the row has no audio")
