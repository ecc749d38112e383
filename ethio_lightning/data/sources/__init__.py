"""Finding out what kind of corpus a SOURCE is. Each kind is a small adapter that yields the common record."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path

from ethio_lightning.data.audio import AUDIO_SUFFIXES, audio_files
from ethio_lightning.data.record import OpenPart, Part, Record, Source
from ethio_lightning.data.shards import INDEX
from ethio_lightning.data.sources import kaldi, lhotse, manifests, pairs, parquet
from ethio_lightning.data.sources.entry import Entry, to_records
from ethio_lightning.data.sources.parquet import CORPORA, Selection
from ethio_lightning.data.splits import assign_splits
from ethio_lightning.errors import EthioError
from ethio_lightning.files import digest, sha256

type Cutter = Callable[[list[Record]], list[Record]]


def open_source(
    name: str, selection: Selection, staging: Path, columns: Mapping[str, str], cut: Cutter | None = None
) -> Source:
    """`cut` turns long recordings into clips, before the corpus is split."""
    path = Path(name)
    has_parquet = bool(parquet.files_under(path))
    if name in CORPORA and not has_parquet:
        return parquet.hub_source(name, selection, staging)
    if not path.exists():
        raise EthioError(f"There is no {name}. Give a manifest, a folder, or one of {', '.join(CORPORA)}.")
    if (path / INDEX).exists():
        raise EthioError(f"{path} holds packed shards already. Train on it with data.shards={path}.")
    if has_parquet:
        return parquet.folder_source(path, selection)
    if len(selection.languages) > 1 or len(selection.splits) > 1:
        raise EthioError("For a manifest, --language and --split fill the rows that lack one: give each once.")
    language, split = next(iter(selection.languages), None), next(iter(selection.splits), None)
    records = to_records(entries(path, columns), language, split)
    if not records:
        raise EthioError(f"{path} lists no clips.")
    if cut:
        records = cut(records)
    splitting = assign_splits([record.row for record in records])
    fingerprint = _fingerprint(records)
    part = Part("clips", fingerprint, lambda: nullcontext(OpenPart(fingerprint, len(records), iter(records))))
    return Source("manifest", [part], splitting=splitting)


def entries(path: Path, columns: Mapping[str, str]) -> Iterator[Entry]:
    if path.name == "wav.scp" or (path / "wav.scp").exists():
        return kaldi.kaldi_entries(path if path.is_dir() else path.parent)
    if not path.is_dir():
        if path.suffix.lower() in AUDIO_SUFFIXES:
            return pairs.pair_entries(path.parent, [path])
        return lhotse.lhotse_entries(path) if lhotse.is_lhotse(path) else manifests.table_entries(path, columns)
    if found := lhotse.manifests_in(path):
        return chain.from_iterable(map(lhotse.lhotse_entries, found))
    recordings = audio_files(path)
    if any(map(pairs.transcript_of, recordings)):
        return pairs.pair_entries(path, recordings)
    if tables := manifests.tables_in(path):
        return chain.from_iterable(manifests.table_entries(table, columns, split) for table, split in tables.items())
    raise EthioError(f"{path} holds no corpus: no table, wav.scp, parquet files, or audio with a text file beside it.")


def _fingerprint(records: list[Record]) -> str:
    """The SHA-256 of the rows and of their audio, wherever the files lie and whatever format listed them."""

    def content(audio: Path | bytes) -> str | None:
        with suppress(OSError):
            return sha256(audio) if isinstance(audio, Path) and audio.is_file() else None
        return None

    files = list(dict.fromkeys(record.audio for record in records))
    with ThreadPoolExecutor() as pool:
        contents = dict(zip(files, pool.map(content, files), strict=True))
    return digest([[record.row, contents[record.audio], record.start, record.end] for record in records])
