"""Reading packed shards: the index, and clips by their offsets. shards/README.md has the format."""

import ctypes
import json
import os
import shutil
import tarfile
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import soundfile
from numpy.typing import NDArray

from ethio_lightning.data.record import STORAGE_FIELDS
from ethio_lightning.errors import EthioError, require_format
from ethio_lightning.files import Json, claim, digest, read_json, replacing, sha256

FORMAT_VERSION = 1
MANIFEST, INDEX, REJECTED, STAGING = "manifest.json", "index.parquet", "rejected.jsonl", ".packing"
STORAGE_TYPES = dict.fromkeys(STORAGE_FIELDS, pa.string()) | {
    "offset": pa.int64(),
    "size": pa.int64(),
    "json_size": pa.int64(),
    "target_frames": pa.int64(),
    "samples": pa.int64(),
    "level_db": pa.float64(),
    "clipped": pa.float64(),
}
_LIBC = ctypes.PyDLL(None)


class DamagedClipError(EthioError):
    pass


def _close_all(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)


def _as_file(content: bytes) -> int:
    """A descriptor in memory. From a Python buffer, libsndfile takes the GIL for every 8 kB, and so slows training.

    Not every build of Python has `os.memfd_create`.
    """
    descriptor: int = _LIBC.memfd_create(b"clip", 0)
    os.pwrite(descriptor, content, 0)
    return descriptor


class Shards:
    """One folder that `ethio pack` finished. Threads may read from it at once."""

    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).exists():
            if (folder / STAGING).exists() or any(folder.glob("*.tar")):
                raise EthioError(
                    f"The shards in {folder} are unfinished. Run the same `ethio pack` again to finish them."
                )
            raise EthioError(f"There are no shards in {folder}. Make them with `ethio pack waxal --out {folder}`.")
        self.folder = folder
        self.manifest = read_json(folder / MANIFEST)
        require_format(self.manifest.get("format_version"), FORMAT_VERSION, folder / MANIFEST)
        self._descriptors: dict[str, int] = {}
        weakref.finalize(self, _close_all, self._descriptors)

    def _damaged(self, name: str, how: str) -> DamagedClipError:
        return DamagedClipError(f"{self.folder / name} {how}. Run the same `ethio pack` again to restore it.")

    @property
    def name(self) -> str:
        """The corpus's name on the hub, or else its folder's."""
        source = self.manifest["source"]["name"]
        return str(source if "/" in source else self.folder.resolve().name)

    @cached_property
    def digest(self) -> str:
        """Names the rows and their audio, wherever the folder lies and whichever library wrote the index."""
        return digest({name: shard["sha256"] for name, shard in self.manifest["shards"].items()})

    @cached_property
    def _index_path(self) -> Path:
        if not (self.folder / INDEX).exists() or sha256(self.folder / INDEX) != self.manifest["index_sha256"]:
            raise self._damaged(INDEX, "is missing or changed")
        return self.folder / INDEX

    def verify(self, *, contents: bool = True) -> None:
        """Check that every shard is there and of its size and, with `contents`, that its SHA-256 still matches."""
        _ = self._index_path
        for name, shard in self.manifest["shards"].items():
            path = self.folder / name
            if not path.exists() or path.stat().st_size != shard["bytes"]:
                raise self._damaged(name, "is missing or cut short")
            if contents and sha256(path) != shard["sha256"]:
                raise self._damaged(name, "has changed since it was packed")

    def select(self, split: str | None = None, languages: Sequence[str] = (), columns: Sequence[str] = ()) -> pa.Table:
        """Rows of the index, dead clips among them. With no split, languages or columns given, all are taken."""
        pieces = []
        with pq.ParquetFile(self._index_path) as file:
            names = list(dict.fromkeys([*columns, "split", "language"])) if columns else None
            for group in range(file.num_row_groups):
                rows = file.read_row_group(group, names, use_threads=False)
                if split:
                    rows = rows.filter(pc.equal(rows["split"], split))
                if languages:
                    rows = rows.filter(pc.is_in(rows["language"], pa.array(languages)))
                pieces.append(rows)
        return pa.concat_tables(pieces)

    def describe_splits(self) -> str:
        rows = self.select(columns=["split"])
        groups = rows.group_by("split", use_threads=False).aggregate([("language", "distinct")]).to_pylist()
        return "; ".join(f"{group['split']} ({', '.join(sorted(group['language_distinct']))})" for group in groups)

    def require(self, split: str, languages: Sequence[str] = ()) -> list[Json]:
        """The rows of a split that must not be empty."""
        if rows := self.select(split, languages).to_pylist():
            return list(rows)
        wanted = f" in {', '.join(languages)}" if languages else ""
        raise EthioError(f"{self.folder} has no {split} clips{wanted}. It holds {self.describe_splits()}.")

    def _read_bytes(self, name: str, offset: int, size: int) -> bytes:
        if name not in self._descriptors:
            try:
                descriptor = os.open(self.folder / name, os.O_RDONLY)
            except OSError as error:
                raise self._damaged(name, f"cannot be read ({error.strerror})") from error
            if self._descriptors.setdefault(name, descriptor) != descriptor:
                os.close(descriptor)
        return os.pread(self._descriptors[name], size, offset)

    def read_flac(self, row: Json) -> bytes:
        return self._read_bytes(row["shard"], row["offset"], row["size"])

    def read_row(self, place: Json) -> Json:
        """A clip's whole row, from the JSON that follows its audio. Training so keeps no text in memory."""
        blocks = -(-place["size"] // tarfile.BLOCKSIZE) + 1
        content = self._read_bytes(place["shard"], place["offset"] + blocks * tarfile.BLOCKSIZE, place["json_size"])
        try:
            return dict(json.loads(content))
        except ValueError as error:
            raise self._damaged(place["shard"], f"is damaged at byte {place['offset']}") from error

    def read(self, row: Json) -> NDArray[np.float32]:
        try:
            # It closes the descriptor, also when it fails.
            samples: NDArray[np.float32] = soundfile.read(_as_file(self.read_flac(row)), dtype="float32")[0]
        except soundfile.SoundFileError as error:
            raise self._damaged(row["shard"], f"is damaged at byte {row['offset']}") from error
        if len(samples) != row["samples"]:
            raise self._damaged(row["shard"], f"is damaged at byte {row['offset']}")
        return samples

    def staged(self, stage: Path) -> Shards:
        """A copy on this node's own disk. One process a node makes it, and later jobs find it there."""
        copy = stage / self.digest[:16]
        with claim(copy, wait=True):
            for name in [*self.manifest["shards"], INDEX, MANIFEST]:
                if not (copy / name).exists():
                    with replacing(copy / name) as draft:
                        shutil.copyfile(self.folder / name, draft)
        return Shards(copy)
