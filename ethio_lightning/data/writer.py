"""Appending clips to shards, with a journal from which a killed pack goes on."""

import os
import tarfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from ethio_lightning.data.encode import Encoded
from ethio_lightning.data.record import Record
from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json, append_log, read_log, sync, write_jsonl, writing

SHARD_BYTES = 500_000_000
_SECONDS_BETWEEN_COMMITS = 1.0
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


class ShardWriter:
    """The journal names only bytes that are on the disk; whatever lies past them is cut off on a restart."""

    def __init__(self, folder: Path, journal: Path) -> None:
        self.folder, self.journal = folder, journal
        self.rows_of_part: Counter[str] = Counter()
        self.finished_parts: dict[str, str] = {}
        self.sizes: dict[str, int] = {}
        self._shards_of_split: dict[str, list[str]] = {}
        self._ids: set[str] = set()
        self._open: dict[str, BinaryIO] = {}
        self._pending: list[Json] = []
        self._committed = time.monotonic()
        write_jsonl(journal, read_log(journal))
        for entry in read_log(journal):
            self._note(entry)
        for name, size in self.sizes.items():
            if not (folder / name).exists() or (folder / name).stat().st_size < size:
                raise EthioError(
                    f"{folder / name} was cut or removed since packing stopped. Delete {folder} and pack again."
                )

    def _note(self, entry: Json) -> None:
        if "row" not in entry:
            self.finished_parts[entry["part"]] = entry["sha256"]
            return
        self.rows_of_part[entry["part"]] += 1
        self._ids.add(entry["row"]["id"])
        if stored := entry.get("stored"):
            if stored["shard"] not in self.sizes:
                self._shards_of_split.setdefault(entry["row"]["split"], []).append(stored["shard"])
            self.sizes[stored["shard"]] = entry["end"]

    def _record(self, entry: Json) -> None:
        self._note(entry)
        self._pending.append(entry)

    def _file(self, name: str) -> BinaryIO:
        if name not in self._open:
            self._open[name] = (self.folder / name).open("ab")
            self._open[name].truncate(self.sizes.get(name, 0))
        return self._open[name]

    def _shard_for(self, split: str) -> str:
        shards = self._shards_of_split.get(split, [])
        return shards[-1] if shards and self.sizes[shards[-1]] < SHARD_BYTES else f"{split}-{len(shards):06d}.tar"

    def admit(self, record: Record) -> Record:
        """Give the next record an id of its own and a key.

        A dot in a key would split the sample, so keys are counted.
        """
        unique, copy = record.row["id"], 1
        while unique in self._ids:
            copy += 1
            unique = f"{record.row['id']}#{copy}"
        self._ids.add(unique)
        return replace(record, row=record.row | {"id": unique}, key=f"{len(self._ids):09d}")

    def add(self, part: str, clip: Encoded) -> None:
        entry: Json = {"part": part, "row": clip.row}
        if clip.measures is None:
            entry["reason"] = clip.reason
        else:
            shard = self._shard_for(clip.row["split"])
            start = self.sizes.get(shard, 0)
            with writing(self.folder / shard):
                self._file(shard).write(clip.members)
            place = {"shard": shard, "offset": start + tarfile.BLOCKSIZE}
            entry |= {"stored": place | clip.measures, "end": start + len(clip.members)}
        self._record(entry)
        if time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def finish_part(self, part: str, sha256: str) -> None:
        self._record({"part": part, "sha256": sha256})
        self.commit()

    def commit(self) -> None:
        for name in list(self._open):
            with writing(self.folder / name), self._open.pop(name) as file:
                file.flush()
                os.fsync(file.fileno())
        append_log(self.journal, self._pending)
        sync(self.journal)
        self._pending.clear()
        self._committed = time.monotonic()

    def end_shards(self) -> None:
        for name in self.sizes:
            with writing(self.folder / name):
                self._file(name).write(_END_OF_TAR)
            self.commit()

    def close(self) -> None:
        for file in self._open.values():
            with suppress(OSError):
                file.close()
