"""The work of a packing process: from records to WebDataset samples."""

import hashlib
import io
import json
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import soundfile

from ethio_lightning.data import MAX_CLIP_SECONDS, SAMPLE_RATE
from ethio_lightning.data.audio import Samples, UnreadableAudioError, read_spans, to_pcm
from ethio_lightning.data.record import Record
from ethio_lightning.files import Json
from ethio_lightning.heap import keep_freed_memory
from ethio_lightning.text.policies import POLICIES
from ethio_lightning.text.vocabulary import Vocabulary, frames_needed

_VOCABULARY = Vocabulary.published()
MAX_HELD_OUT_SECONDS = 3600
"""Outside training, a longer clip is decoded in windows, so only memory limits it."""
_FLAC_LEVEL = 0.4
"""Faster than the default, for files about 1% larger."""


@dataclass(frozen=True)
class Encoded:
    row: Json
    members: bytes = b""
    """The sample's part of a tar file."""
    measures: Json | None = None
    reason: str | None = None
    """Why the clip is dead, if it is."""


def start_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    # webdataset imports torch if it can: seconds and half a gigabyte in each worker, for nothing that writing needs.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]


def _tar_members(key: str, flac: bytes, row: bytes) -> bytes:
    """A sample as WebDataset writes it, less the end-of-archive blocks, so that samples can be appended."""
    from webdataset.writer import TarWriter

    buffer = io.BytesIO()
    with TarWriter(buffer, encoder=False, mtime=0) as writer:
        writer.write({"__key__": key, "flac": flac, "json": row})
        size = writer.tarstream.offset
    return buffer.getvalue()[:size]


def _limit(record: Record) -> int:
    return MAX_CLIP_SECONDS if record.row["split"] == "train" else MAX_HELD_OUT_SECONDS


def _encode(record: Record, samples: Samples) -> Encoded:
    if len(samples) > _limit(record) * SAMPLE_RATE:
        reason = f"it is longer than the limit of {_limit(record)} s; `ethio pack --align MODEL` cuts long recordings"
        return Encoded(record.row, reason=reason)
    if not len(samples) or (record.end and record.start + len(samples) / SAMPLE_RATE < record.end - 0.5):
        return Encoded(record.row, reason="the recording ends before the clip does")
    pcm, flac = to_pcm(samples), io.BytesIO()
    soundfile.write(flac, pcm, SAMPLE_RATE, format="FLAC", compression_level=_FLAC_LEVEL)
    row = json.dumps(record.row, ensure_ascii=False).encode()
    texts = {policy.for_training(record.row["text"]) for policy in POLICIES.values()}
    measures = {
        "key": record.key,
        "size": len(flac.getvalue()),
        "json_size": len(row),
        "samples": len(pcm),
        "target_frames": max(frames_needed(_VOCABULARY.encode(text)) for text in texts),
        "audio_sha256": hashlib.sha256(pcm.data).hexdigest(),
        "level_db": round(10 * float(np.log10(np.square(samples).mean() + 1e-10)), 1),
        "clipped": round(int(np.count_nonzero(np.abs(samples) > 0.98)) / len(pcm), 4),
    }
    return Encoded(record.row, _tar_members(record.key, flac.getvalue(), row), measures)


def encode_records(records: Sequence[Record]) -> list[Encoded]:
    """One result for each record, in order. Neighbours cut from one recording share one pass over it."""
    results = []
    for audio, neighbours in groupby(records, lambda record: record.audio):
        group = list(neighbours)
        done = {
            index: Encoded(record.row, reason=record.problem) for index, record in enumerate(group) if record.problem
        }
        wanted = [index for index in range(len(group)) if index not in done]
        try:
            spans = [(group[index].start, group[index].end) for index in wanted]
            for position, samples in read_spans(audio, spans, max(map(_limit, group))) if wanted else ():
                done[wanted[position]] = _encode(group[wanted[position]], samples)
        except UnreadableAudioError as error:
            done = {index: Encoded(group[index].row, reason=str(error)) for index in wanted} | done
        results += [done[index] for index in range(len(group))]
    return results
