"""`ethio pack`: from a source to WebDataset shards with an index."""

import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from itertools import batched, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ethio_lightning.data.encode import Encoded, encode_records, start_worker
from ethio_lightning.data.record import FIELDS, Record, Source
from ethio_lightning.data.shards import FORMAT_VERSION, INDEX, MANIFEST, REJECTED, STAGING, STORAGE_TYPES, Shards
from ethio_lightning.data.sources import Cutter, open_source
from ethio_lightning.data.sources.parquet import Selection
from ethio_lightning.data.writer import ShardWriter
from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json, claim, digest, read_json, read_log, replacing, sha256, write_json, write_jsonl
from ethio_lightning.heap import keep_freed_memory
from ethio_lightning.progress import Bar, say

_CLIPS_PER_TASK = 8


def pack(
    source_name: str,
    out: Path,
    selection: Selection = Selection(),  # noqa: B008
    *,
    columns: Mapping[str, str] | None = None,
    capture: str = "file-replay",
    synthetic: bool = False,
    cut: Cutter | None = None,
) -> Shards:
    staging = out / STAGING
    source = open_source(source_name, selection, staging, columns or {}, cut)
    marks = {"capture": capture, "synthetic": synthetic}
    request = digest([[[part.name, part.fingerprint] for part in source.parts], sorted(selection.languages), marks])
    with claim(out):
        if _already_packed(out, request):
            say(f"{out} is packed already.")
        else:
            write_json(staging / "request.json", {"request": request})
            with closing(ShardWriter(out, staging / "journal.jsonl")) as writer:
                _write_shards(source, writer)
                if not writer.sizes:
                    first = next((entry for entry in read_log(writer.journal) if "row" in entry), None)
                    shutil.rmtree(staging)
                    cause = f" The first, {first['row']['id']}: {first['reason']}." if first else " Check --language."
                    raise EthioError(f"No clip of {source_name} could be packed.{cause}")
                writer.end_shards()
            _write_index(out, writer.journal)
            _write_manifest(out, source, writer, {"request": request} | marks)
        shutil.rmtree(staging, ignore_errors=True)
    return Shards(out)


def _already_packed(out: Path, request: str) -> bool:
    """False where this request may go ahead; an error where it would overwrite something else."""
    earlier = next(filter(Path.exists, [out / MANIFEST, out / STAGING / "request.json"]), None)
    taken = (
        read_json(earlier).get("request") != request if earlier else any(out.glob("*.tar")) or (out / INDEX).exists()
    )
    if taken:
        raise EthioError(
            f"{out} holds shards of another source or selection. Choose another --out, or delete it first."
        )
    if earlier != out / MANIFEST:
        return False
    try:
        Shards(out).verify()
    except EthioError:
        # A purge of scratch space took some files, and packing again gives the same bytes.
        shutil.rmtree(out / STAGING, ignore_errors=True)
        write_json(out / STAGING / "request.json", {"request": request})
        earlier.unlink()
        return False
    return True


def _tasks(records: Iterable[Record]) -> Iterator[list[Record]]:
    task: list[Record] = []
    for record in records:
        same_recording = task and isinstance(record.audio, Path) and record.audio == task[-1].audio
        if len(task) >= _CLIPS_PER_TASK and not same_recording:
            yield task
            task = []
        task.append(record)
    if task:
        yield task


def _encoded(records: Iterable[Record], pool: Executor, in_flight: int) -> Iterator[Encoded]:
    queue: deque[Future[list[Encoded]]] = deque()
    for task in _tasks(records):
        queue.append(pool.submit(encode_records, task))
        if len(queue) >= in_flight:
            yield from queue.popleft().result()
    for future in queue:
        yield from future.result()


def _write_shards(source: Source, writer: ShardWriter) -> None:
    if done := writer.rows_of_part.total():
        say(f"Going on after {done:,} clips.")
    keep_freed_memory()
    cores = os.process_cpu_count() or 1
    with (
        ProcessPoolExecutor(cores, initializer=start_worker) as pool,
        Bar("Packing", len(source.parts), len(writer.finished_parts)) as bar,
    ):
        for part in source.parts:
            if part.name in writer.finished_parts:
                continue
            with part.open() as opened:
                skipped = writer.rows_of_part[part.name]
                try:
                    for clip in _encoded(map(writer.admit, islice(opened.records, skipped, None)), pool, 4 * cores):
                        writer.add(part.name, clip)
                        done += 1
                        bar.advance(1 / (opened.count - skipped), f"{done:,} clips")
                except BrokenProcessPool as error:
                    raise EthioError(
                        "A packing process died, probably for lack of memory. Run the command again."
                    ) from error
                writer.finish_part(part.name, opened.sha256)
            bar.advance(len(writer.finished_parts) - bar.done, f"{done:,} clips")


def _write_index(out: Path, journal: Path) -> None:
    names, rejected = dict.fromkeys(FIELDS), []
    for entry in read_log(journal):
        names |= dict.fromkeys(entry.get("row", ()))
        if "reason" in entry:
            rejected.append({"row": entry["row"], "reason": entry["reason"]})
    write_jsonl(out / REJECTED, rejected)
    schema = pa.schema(dict.fromkeys(names, pa.string()) | STORAGE_TYPES)
    rows = (entry["row"] | entry.get("stored", {}) for entry in read_log(journal) if "row" in entry)
    with replacing(out / INDEX) as draft, pq.ParquetWriter(draft, schema) as index:
        for batch in batched(rows, 20_000, strict=False):
            index.write_table(pa.Table.from_pylist(list(batch), schema))


def _write_manifest(out: Path, source: Source, writer: ShardWriter, marks: Json) -> None:
    names = sorted(writer.sizes)
    with ThreadPoolExecutor() as pool:
        digests = pool.map(sha256, (out / name for name in names))
    manifest = {
        "format_version": FORMAT_VERSION,
        **marks,
        "splitting": source.splitting,
        "source": {"name": source.name, "revision": source.revision, "sha256": writer.finished_parts},
        "shards": {
            name: {"bytes": (out / name).stat().st_size, "sha256": sha}
            for name, sha in zip(names, digests, strict=True)
        },
        "index_sha256": sha256(out / INDEX),
    }
    write_json(out / MANIFEST, manifest)
