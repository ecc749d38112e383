"""w2v-BERT 2.0 on packed frames: the stock weights under their stock names, with no padding anywhere."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, override

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torchaudio.compliance import kaldi

from ethio_lightning.model import gpu
from ethio_lightning.model.attention import attend, project
from ethio_lightning.model.encoder import Encoder
from ethio_lightning.model.linear import linear
from ethio_lightning.model.packed import Packed, convolve, dropout, feed_forward, zero_masked

_WINDOW, _HOP = 400, 160


class Conformer(Encoder):
    def __init__(self, stock: Any, extractor: Any) -> None:
        super().__init__(stock, extractor)
        self.layers = self.base.encoder.layers

    @staticmethod
    def supports(config: Any) -> bool:
        usual = config.model_type == "wav2vec2-bert" and config.position_embeddings_type == "relative_key"
        return bool(usual and (config.adapter_kernel_size, config.adapter_stride) == (3, 2))

    @override
    def inputs(self, *clips: NDArray[np.float32]) -> Packed:
        # The clips go through in one call, each from a frame's start. Every call of torch's contends for the GIL.
        slots = [-(-len(clip) // _HOP) for clip in clips]
        joined = np.zeros(sum(slots) * _HOP, np.float32)
        for clip, start in zip(clips, accumulate(slots, initial=0), strict=False):
            np.multiply(clip, 2**15, out=joined[start * _HOP :][: len(clip)])
        with torch.autocast("cpu", enabled=False):
            banks = kaldi.fbank(torch.from_numpy(joined)[None], num_mel_bins=self.extractor.num_mel_bins).numpy()
        counts = [1 + (len(clip) - _WINDOW) // _HOP for clip in clips]
        lengths = [-(-count // 2) for count in counts]
        # Frames are stacked in pairs. Stock pads an odd one out, and masks that pair.
        paired = np.full((2 * sum(lengths), banks.shape[1]), self.extractor.padding_value, np.float32)
        for count, start, first in zip(
            counts, accumulate(slots, initial=0), accumulate(lengths, initial=0), strict=False
        ):
            own = banks[start : start + count]
            own -= own.mean(0, np.float64).astype(np.float32)
            spread = np.sqrt(np.einsum("fb,fb->b", own, own) / (count - 1) + 1e-7)
            np.divide(own, spread, out=paired[2 * first :][:count])
        values = torch.from_numpy(paired.reshape(sum(lengths), -1))
        return Packed(values, tuple(lengths), tuple(count // 2 for count in counts))

    @override
    def embed(self, inputs: Packed) -> Packed:
        projection = self.base.feature_projection
        hidden = dropout(linear(projection.layer_norm(inputs.values), projection.projection), projection.dropout)
        return zero_masked(inputs.holding(dropout(hidden, self.base.encoder.dropout)))

    @override
    def run_layer(self, frames: Packed, layer: Any) -> Packed:
        hidden, *projections = _up_to_attention(layer, frames.values)
        hidden, gated = _up_to_depthwise(layer, hidden, _attend(frames, projections, layer.self_attn))
        mixed = _depthwise(frames.holding(gated), layer.conv_module.depthwise_conv)
        return frames.holding(_up_to_output(layer, hidden, mixed))

    @override
    def finish(self, frames: Packed) -> Packed:
        if self.base.intermediate_ffn is not None:
            frames = frames.holding(frames.values + 0.5 * feed_forward(frames.values, self.base.intermediate_ffn))
        if (adapter := self.base.adapter) is None:
            return frames
        if adapter.proj is not None:
            frames = frames.holding(adapter.proj_layer_norm(linear(frames.values, adapter.proj)))
        for layer in adapter.layers:
            frames = _adapter_layer(frames, layer)
        return frames

    @override
    def below_layers(self) -> list[nn.Module]:
        return [self.base.feature_projection, self.base.encoder.dropout]


@gpu.framewise
def _up_to_attention(layer: Any, hidden: Tensor) -> tuple[Tensor, ...]:
    hidden = torch.add(hidden, feed_forward(layer.ffn1_layer_norm(hidden), layer.ffn1), alpha=0.5)
    return hidden, *_project(layer.self_attn_layer_norm(hidden), layer.self_attn)


@gpu.framewise
def _up_to_depthwise(layer: Any, hidden: Tensor, attended: Tensor) -> tuple[Tensor, Tensor]:
    hidden = hidden + dropout(linear(attended, layer.self_attn.linear_out), layer.self_attn_dropout)
    return hidden, F.glu(linear(layer.conv_module.layer_norm(hidden), layer.conv_module.pointwise_conv1))


@gpu.framewise
def _up_to_output(layer: Any, hidden: Tensor, mixed: Tensor) -> Tensor:
    block = layer.conv_module
    mixed = block.activation(block.depthwise_layer_norm(mixed))
    hidden = hidden + dropout(linear(mixed, block.pointwise_conv2), block.dropout)
    hidden = torch.add(hidden, feed_forward(layer.ffn2_layer_norm(hidden), layer.ffn2), alpha=0.5)
    # CUDA's autocast would leave it in fp32, and double the bytes that the next layer moves.
    return layer.final_layer_norm(hidden).to(hidden.dtype)


def _project(hidden: Tensor, attention: Any) -> list[Tensor]:
    return project(hidden, attention.linear_q, attention.linear_k, attention.linear_v)


def _attend(frames: Packed, projections: Sequence[Tensor], attention: Any) -> Tensor:
    relative = attention.position_embeddings_type == "relative_key"
    return attend(
        projections,
        frames.lengths,
        frames.valid,
        attention.num_heads,
        attention.dropout.p * attention.training,
        attention.distance_embedding.weight if relative else None,
        attention.left_max_position_embeddings if relative else 0,
    )


def _depthwise(frames: Packed, conv: nn.Conv1d) -> Tensor:
    if gpu.has_kernels(frames.values.device):
        from ethio_lightning.model.gpu.depthwise import CausalDepthwise

        return CausalDepthwise.apply(frames.values, conv.weight.flatten(1).T, frames.lengths, frames.valid)
    return convolve(frames, conv, (conv.kernel_size[0] - 1, 0), read_masked=False).values


def _adapter_layer(frames: Packed, layer: Any) -> Packed:
    def pooled(norm: nn.LayerNorm, conv: nn.Conv1d) -> Packed:
        halved = convolve(frames.holding(norm(frames.values).to(frames.values.dtype)), conv, (1, 1))
        return halved.holding(F.glu(halved.values))

    residual = pooled(layer.residual_layer_norm, layer.residual_conv)
    projections = _project(pooled(layer.self_attn_layer_norm, layer.self_attn_conv).values, layer.self_attn)
    attended = linear(_attend(residual, projections, layer.self_attn), layer.self_attn.linear_out)
    hidden = residual.values + dropout(attended, layer.self_attn_dropout)
    return residual.holding(hidden + feed_forward(layer.ffn_layer_norm(hidden), layer.ffn))
