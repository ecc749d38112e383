"""What the acoustic model needs of an encoder, and the slow way to get it from any CTC model of Transformers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.model.packed import Packed

MIN_SAMPLES = 800
"""A shorter clip is padded with silence: it would have no frame, or no variance to normalise by."""


def at_least_a_frame(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.pad(samples, (0, max(MIN_SAMPLES - len(samples), 0)))


class Encoder:
    """Runs the stock model's own weights. This base class runs its stock code too, one clip at a time."""

    layers: Sequence[nn.Module] = ()

    def __init__(self, stock: Any, extractor: Any) -> None:
        self.stock, self.extractor = stock, extractor
        self.base, self.config = stock.base_model, stock.config

    def inputs(self, *clips: NDArray[np.float32]) -> Packed:
        """What the network reads. It is computed on the CPU, off the training thread."""
        return Packed.join([self._stock_inputs(clip) for clip in clips])

    def _stock_inputs(self, samples: NDArray[np.float32]) -> Packed:
        extracted = self.extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        values = extracted[self.stock.main_input_name][0]
        return Packed.single(values, int(extracted["attention_mask"].sum()) if "attention_mask" in extracted else None)

    def input_lengths(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.stock.main_input_name == "input_values":
            return samples
        return (1 + (samples - 400) // 160) // 2

    def output_lengths(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        """The frames that the loss can align a target to."""
        lengths = torch.from_numpy(self.input_lengths(samples))
        return np.asarray(self.stock._get_feat_extract_output_lengths(lengths), dtype=np.int64)

    @cached_property
    def frame_seconds(self) -> float:
        frames = self.output_lengths(np.array([100, 200]) * SAMPLE_RATE)
        return 100 / float(frames[1] - frames[0])

    def embed(self, inputs: Packed) -> Packed:
        """All that comes before the layers."""
        clips = []
        for values, valid in zip(inputs.clips(), inputs.valid, strict=True):
            mask = (torch.arange(len(values), device=values.device) < valid).long()[None]
            hidden = self.base(values[None], attention_mask=mask).last_hidden_state[0]
            clips.append(Packed.single(hidden, int(self.stock._get_feat_extract_output_lengths(torch.tensor(valid)))))
        return Packed.join(clips)

    def run_layer(self, frames: Packed, layer: Any) -> Packed:
        raise NotImplementedError

    def finish(self, frames: Packed) -> Packed:
        """All that comes between the layers and the head."""
        return frames

    def below_layers(self) -> list[nn.Module]:
        return []

    def activations_per_frame(self) -> int:
        """About how many numbers a layer keeps for the backward pass, attention's weights apart."""
        return 4 * int(self.config.intermediate_size) + 24 * int(self.config.hidden_size)
