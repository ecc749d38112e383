"""wav2vec 2.0, MMS and HuBERT on packed frames. Their convolutional front end is always frozen."""

from typing import Any, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ethio_lightning.model import gpu
from ethio_lightning.model.attention import attend, project
from ethio_lightning.model.encoder import Encoder
from ethio_lightning.model.linear import linear
from ethio_lightning.model.packed import Packed, convolve, dropout, feed_forward


class Wav2Vec2(Encoder):
    def __init__(self, stock: Any, extractor: Any) -> None:
        super().__init__(stock, extractor)
        self.layers = self.base.encoder.layers

    @staticmethod
    def supports(config: Any) -> bool:
        unusual = getattr(config, "add_adapter", False) or getattr(config, "conv_pos_batch_norm", False)
        return config.model_type in {"wav2vec2", "hubert"} and not unusual

    @torch.no_grad()
    def _front_end(self, samples: Tensor) -> Packed:
        """One clip at a time, since a group norm would take in its neighbours. Each convolution is one product."""
        hidden = samples[:, None]
        for layer in self.base.feature_extractor.conv_layers:
            conv, norm = layer.conv, getattr(layer, "layer_norm", None)
            windows = hidden.unfold(0, conv.kernel_size[0], conv.stride[0]).mT.flatten(1)
            hidden = linear(windows, conv)
            if isinstance(norm, nn.GroupNorm):
                hidden = F.batch_norm(hidden, None, None, norm.weight, norm.bias, training=True, eps=norm.eps)
            elif norm is not None:
                hidden = norm(hidden)
            hidden = layer.activation(hidden)
        return Packed.single(hidden)

    @override
    def embed(self, inputs: Packed) -> Packed:
        frames = Packed.join([self._front_end(clip) for clip in inputs.clips()])
        projection, encoder = self.base.feature_projection, self.base.encoder
        hidden = projection.layer_norm(frames.values) if hasattr(projection, "layer_norm") else frames.values
        hidden = dropout(linear(hidden, projection.projection), projection.dropout)
        position = encoder.pos_conv_embed
        kernel = position.conv.kernel_size[0]
        around = convolve(frames.holding(hidden), position.conv, (kernel // 2, (kernel - 1) // 2)).values
        hidden = hidden + position.activation(around)
        hidden = hidden if self.config.do_stable_layer_norm else encoder.layer_norm(hidden)
        return frames.holding(dropout(hidden, encoder.dropout))

    @override
    def run_layer(self, frames: Packed, layer: Any) -> Packed:
        attention, norm_first = layer.attention, self.config.do_stable_layer_norm
        projections = (_normalise_and_project if norm_first else _project)(layer, frames.values)
        rate = attention.dropout * attention.training
        attended = attend(projections, frames.lengths, frames.valid, attention.num_heads, rate)
        return frames.holding((_finish_norm_first if norm_first else _finish_norm_last)(layer, frames.values, attended))

    @override
    def finish(self, frames: Packed) -> Packed:
        return (
            frames.holding(self.base.encoder.layer_norm(frames.values)) if self.config.do_stable_layer_norm else frames
        )

    @override
    def below_layers(self) -> list[nn.Module]:
        encoder = self.base.encoder
        norm = [] if self.config.do_stable_layer_norm else [encoder.layer_norm]
        return [self.base.feature_projection, encoder.pos_conv_embed, encoder.dropout, *norm]

    @override
    def activations_per_frame(self) -> int:
        return 2 * int(self.config.intermediate_size) + 12 * int(self.config.hidden_size)


def _project(layer: Any, hidden: Tensor) -> list[Tensor]:
    return project(hidden, layer.attention.q_proj, layer.attention.k_proj, layer.attention.v_proj)


@gpu.framewise
def _normalise_and_project(layer: Any, hidden: Tensor) -> list[Tensor]:
    return _project(layer, layer.layer_norm(hidden))


@gpu.framewise
def _finish_norm_first(layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
    hidden = hidden + dropout(linear(attended, layer.attention.out_proj), layer.dropout)
    hidden = hidden + feed_forward(layer.final_layer_norm(hidden), layer.feed_forward)
    return hidden if getattr(layer, "adapter_layer", None) is None else hidden + layer.adapter_layer(hidden)


@gpu.framewise
def _finish_norm_last(layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
    hidden = layer.layer_norm(hidden + dropout(linear(attended, layer.attention.out_proj), layer.dropout))
    return layer.final_layer_norm(hidden + feed_forward(hidden, layer.feed_forward))
