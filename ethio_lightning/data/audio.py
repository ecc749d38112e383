"""The one way in for audio, for packing and transcribing alike: any file FFmpeg reads, to 16 kHz mono."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import av
import numpy as np
import soxr
from numpy.typing import NDArray

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.errors import EthioError

type Samples = NDArray[np.float32]
type Span = tuple[float, float | None]

AUDIO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "3ga 3gp aac aif aiff amr avi awb caf flac m4a m4v mka mkv mov mp3 mp4 mpeg mpg oga ogg opus sph "  # noqa: SIM905
    "wav webm wma wmv".split()
)
_BLOCK_SAMPLES = 160_000
_PCM_SCALE = 32768


class UnreadableAudioError(EthioError):
    """The message is the reason alone; the caller knows which clip it was."""


def audio_files(folder: Path) -> list[Path]:
    """The recordings under a folder, without hidden files such as macOS's `._` twins."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in AUDIO_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


def to_pcm(samples: Samples) -> NDArray[np.int16]:
    scaled = samples * _PCM_SCALE
    return np.rint(scaled, out=scaled).clip(-_PCM_SCALE, _PCM_SCALE - 1, out=scaled).astype(np.int16)


def to_mono(channels: Samples) -> Samples:
    """The mean of the rows, after turning over any that is wired in reverse and would cancel the loudest."""
    if len(channels) == 1:
        return channels[0]
    products = np.einsum("it,jt->ij", channels, channels)
    energy = products.diagonal()
    loudest = energy.argmax()
    opposed = products[loudest] < -0.5 * np.sqrt(energy) * np.sqrt(energy[loudest])
    return np.einsum("i,it->t", np.where(opposed, -1, 1).astype(np.float32) / len(channels), channels)


def _blocks(container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    """Decoded frames, gathered into seconds. The inner loop runs 40 times for each second, so it does little."""
    if not container.streams.audio:
        raise UnreadableAudioError("it has no audio track")
    stream, queue = container.streams.audio[0], av.AudioFifo()
    packets = damaged = 0
    for packet in container.demux(stream):
        packets += 1
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            damaged += 1
            continue
        for frame in frames:
            frame.pts = None
            try:
                queue.write(frame)
            except ValueError:
                # The queue takes one rate and layout, and joined recordings can change theirs part of the way through.
                yield from filter(None, [queue.read()])
                queue = av.AudioFifo()
                queue.write(frame)
        if queue.samples >= _BLOCK_SAMPLES and (block := queue.read()):
            yield block
    yield from filter(None, [queue.read()])
    # A tag or a cut-off frame at either end is common and harmless. More than that is lost speech.
    if damaged > 2 + packets // 200:
        raise UnreadableAudioError(f"{damaged} of its {packets} packets are damaged")


def _resampled(blocks: Iterable[av.AudioFrame]) -> Iterator[Samples]:
    for (rate, _), alike in groupby(blocks, lambda block: (block.sample_rate, block.layout.nb_channels)):
        to_float = av.AudioResampler(format="fltp")
        resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1) if rate != SAMPLE_RATE else None
        for block in alike:
            for converted in to_float.resample(block):
                mono = to_mono(converted.to_ndarray().astype(np.float32, copy=False))
                if not np.isfinite(mono).all():
                    raise UnreadableAudioError("some of its samples are not numbers")
                yield resampler.resample_chunk(mono) if resampler else mono
        if resampler:
            yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def stream_audio(source: Path | bytes) -> Iterator[Samples]:
    """Blocks of a few seconds, rounded to 16 bits as shards are, so that both give one transcript."""
    heard = 0
    try:
        with (
            io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
            # With no protocol allowed, a playlist posing as audio can open neither files nor addresses.
            av.open(file, "r", options={"protocol_whitelist": "none"}) as container,
        ):
            for block in _resampled(_blocks(container)):
                heard += len(block)
                yield np.divide(to_pcm(block), _PCM_SCALE, dtype=np.float32)
    except av.FFmpegError as error:
        raise UnreadableAudioError(f"it does not decode as audio ({error.strerror})") from error
    except OSError as error:
        raise UnreadableAudioError(f"it cannot be read ({error.strerror})") from error
    if not heard:
        raise UnreadableAudioError("it holds no samples")


def read_audio(source: Path | bytes) -> Samples:
    return np.concatenate(list(stream_audio(source)))


def read_spans(source: Path | bytes, spans: Sequence[Span], limit: float) -> Iterator[tuple[int, Samples]]:
    """Each span's position in `spans` and its samples, from one pass. A span is cut just past `limit` seconds."""
    bounds = {}
    for index, (start, end) in enumerate(spans):
        first = round(start * SAMPLE_RATE)
        past_limit = first + round(limit * SAMPLE_RATE) + 1
        bounds[index] = first, past_limit if end is None else min(round(end * SAMPLE_RATE), past_limit)
    pieces: dict[int, list[Samples]] = {index: [np.empty(0, np.float32)] for index in bounds}
    position = 0
    for block in stream_audio(source):
        for index, (first, last) in list(bounds.items()):
            if first < position + len(block):
                pieces[index].append(block[max(first - position, 0) : last - position])
            if last <= position + len(block):
                del bounds[index]
                yield index, np.concatenate(pieces.pop(index))
        position += len(block)
        if not bounds:
            return
    for index in bounds:
        yield index, np.concatenate(pieces[index])
