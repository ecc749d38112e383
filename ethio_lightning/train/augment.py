"""Augmentation of the frames that the trained layers read, so that it works after a feature cache too."""

from collections.abc import Sequence

import numpy as np
import torch

from ethio_lightning.config import AugmentConfig
from ethio_lightning.model.gpu import send
from ethio_lightning.model.packed import Packed

_SPAN_FRAMES = 5


def _change_speed(frames: Packed, most: float, fewest: Sequence[int], random: np.random.Generator) -> Packed:
    """Repeat or skip frames, but never leave fewer than a clip's target needs."""
    rows, lengths, valid, start = [], [], [], 0
    for length, real, needed in zip(frames.lengths, frames.valid, fewest, strict=True):
        count = max(round(real * random.uniform(1 - most, 1 + most)), min(needed, real), 1)
        rows += [start + np.linspace(0, real - 1, count).round().astype(np.int64), start + np.arange(real, length)]
        valid.append(count)
        lengths.append(count + length - real)
        start += length
    index = send(torch.from_numpy(np.concatenate(rows)), frames.values.device)
    return Packed(frames.values.index_select(0, index), tuple(lengths), tuple(valid))


def augment(frames: Packed, settings: AugmentConfig, fewest: Sequence[int], random: np.random.Generator) -> Packed:
    if settings.speed_change:
        frames = _change_speed(frames, settings.speed_change, fewest, random)
    values = frames.values
    if settings.time_masking:
        starts = random.random(len(values)) < settings.time_masking / _SPAN_FRAMES
        kept = np.convolve(starts, np.ones(_SPAN_FRAMES))[: len(values), None] == 0
        values = values * send(torch.from_numpy(kept), values.device)
    if settings.channel_masking:
        kept = random.random((len(frames.lengths), values.shape[1])) >= settings.channel_masking
        scales = send(torch.from_numpy(kept / (1 - settings.channel_masking)).to(values.dtype), values.device)
        values = torch.cat([clip * scale for clip, scale in zip(frames.holding(values).clips(), scales, strict=True)])
    return frames.holding(values)
