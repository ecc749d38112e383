"""The acoustic model: an encoder and a linear CTC head, run as `top(bottom(inputs))`."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Self, override

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ethio_lightning.model.conformer import Conformer
from ethio_lightning.model.encoder import Encoder, at_least_a_frame
from ethio_lightning.model.gpu import has_kernels, send
from ethio_lightning.model.packed import Packed, dropout
from ethio_lightning.model.wav2vec2 import Wav2Vec2
from ethio_lightning.text.geez import shared_parts
from ethio_lightning.text.vocabulary import Vocabulary


class AcousticModel(nn.Module):
    """Holds a stock CTC model of Transformers, and runs its weights through our own layers."""

    parts_of_token: Tensor

    def __init__(self, stock: Any, extractor: Any, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.stock, self.vocabulary = stock, vocabulary
        kind = next((kind for kind in (Conformer, Wav2Vec2) if kind.supports(stock.config)), Encoder)
        self.encoder: Encoder = kind(stock, extractor)
        self.frozen_layers = 0
        self.checkpointed_layers = 0
        self.layerdrop = 0.0
        self.head_parts: nn.Parameter | None = None
        self._frozen: list[nn.Module] = []
        if hasattr(stock, "freeze_feature_encoder"):
            stock.freeze_feature_encoder()

    def freeze_bottom(self, layers: int) -> None:
        self.frozen_layers = layers
        self._frozen = [*self.encoder.below_layers(), *self.encoder.layers[:layers]] if layers else []
        for module in self._frozen:
            module.requires_grad_(False)

    def frozen_modules(self) -> set[nn.Module]:
        return {inner for module in self._frozen for inner in module.modules()}

    def share_geez_rows(self) -> None:
        """Each Ge'ez row of the head adds a vector for its consonant and one for its vowel, so rare letters learn."""
        self.register_buffer("parts_of_token", torch.tensor(shared_parts(self.vocabulary.tokens)), persistent=False)
        self.head_parts = nn.Parameter(torch.zeros(self.parts_of_token.shape[1], self.stock.lm_head.in_features))

    @torch.no_grad()
    def start_head_at_prior(self, targets: Sequence[Sequence[int]], frames: int) -> None:
        """Set the head's bias to how often each symbol comes in these targets, which fill `frames` frames.

        Otherwise the layers first learn to give that constant, lose the speech in doing so, and long write only blanks.
        """
        counts = np.bincount([label for target in targets for label in target], minlength=len(self.vocabulary.tokens))
        counts[self.vocabulary.blank] = max(frames - int(counts.sum()), 0)
        self.stock.lm_head.bias.copy_(torch.from_numpy(np.log((counts + 0.5) / frames)))

    @override
    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self

    @property
    def device(self) -> torch.device:
        return self.stock.lm_head.weight.device

    def inputs(self, *clips: NDArray[np.float32]) -> Packed:
        return self.encoder.inputs(*map(at_least_a_frame, clips))

    def bottom(self, inputs: Packed) -> Packed:
        """The frozen part, which a cache can stand in for."""
        if not self.frozen_layers:
            return inputs
        with torch.no_grad():
            frames = self.encoder.embed(inputs)
            for layer in self.encoder.layers[: self.frozen_layers]:
                frames = self.encoder.run_layer(frames, layer)
        return frames

    def top(self, frames: Packed, augment: Callable[[Packed], Packed] | None = None) -> Packed:
        """Logits, from what `bottom` gave."""
        frames = frames if self.frozen_layers else self.encoder.embed(frames)
        frames = augment(frames) if augment else frames
        for depth, layer in enumerate(self.encoder.layers[self.frozen_layers :]):
            if self.training and self.layerdrop and torch.rand(()) < self.layerdrop:
                continue
            if self.training and depth < self.checkpointed_layers:
                frames = frames.holding(
                    checkpoint(self._layer_values, frames.values, frames, layer, use_reentrant=False)
                )
            else:
                frames = self.encoder.run_layer(frames, layer)
        frames = self.encoder.finish(frames)
        hidden = dropout(frames.values, self.stock.dropout)
        # In bf16, logits of 20 are rounded to an eighth, and close letters would tie.
        with torch.autocast(hidden.device.type, enabled=False):
            return frames.holding(F.linear(hidden.float(), self.head_weight(), self.stock.lm_head.bias))

    @torch.no_grad()
    def standardise_last_layer(self, frames: Packed) -> list[Tensor]:
        """Rescale the last layer's norm so that a new head reads unit variance in every channel; the weights changed.

        A layer from the middle of w2v-BERT has a few huge channels, which would drown the rest.
        """
        layers = self.encoder.layers[self.frozen_layers :]
        if not layers or not isinstance(self.encoder, Conformer):
            return []
        self.eval()
        clips = [Packed.single(values, valid) for values, valid in zip(frames.clips(), frames.valid, strict=True)]
        outputs = torch.cat([reduce(self.encoder.run_layer, layers, clip).values for clip in clips]).float()
        self.train()
        norm: Any = layers[-1].final_layer_norm
        spread = outputs.std(0) + 1e-5
        return [norm.weight.div_(spread), norm.bias.sub_(outputs.mean(0)).div_(spread)]

    def _layer_values(self, values: Tensor, frames: Packed, layer: nn.Module) -> Tensor:
        return self.encoder.run_layer(frames.holding(values), layer).values

    @override
    def forward(self, inputs: Packed) -> Packed:
        return self.top(self.bottom(inputs))

    def head_weight(self) -> Tensor:
        weight: Tensor = self.stock.lm_head.weight
        if self.head_parts is None:
            return weight
        with torch.autocast(weight.device.type, enabled=False):
            return weight + self.parts_of_token @ self.head_parts

    def stock_weights(self) -> dict[str, Tensor]:
        """The weights as Transformers loads them, with what only training uses folded away."""
        return dict(self.stock.state_dict()) | {"lm_head.weight": self.head_weight().detach()}

    def losses(self, logits: Packed, targets: Sequence[Sequence[int]]) -> Tensor:
        """Each clip's CTC loss over its target's length. A target that cannot be aligned gives infinity, never zero."""
        # Past its end a clip repeats its last frame, which the loss does not read.
        lengths = torch.tensor(logits.lengths)
        rows = lengths.cumsum(0) - lengths + torch.arange(max(logits.lengths))[:, None].minimum(lengths - 1)
        scores = logits.values.log_softmax(-1)
        padded = scores.index_select(0, send(rows.flatten(), scores.device)).unflatten(0, rows.shape)
        sizes = [len(target) for target in targets]
        divisors = send(torch.tensor(sizes).clamp(min=1), padded.device)
        if has_kernels(padded.device):
            from ethio_lightning.model.gpu.ctc import CtcLoss

            return CtcLoss.apply(padded, targets, logits.valid, self.vocabulary.blank) / divisors
        # CUDA's CTC gradient adds in no fixed order, and has no deterministic form.
        device = torch.device("cpu") if torch.are_deterministic_algorithms_enabled() else padded.device
        labels = send(torch.tensor([label for target in targets for label in target], dtype=torch.long), device)
        losses = F.ctc_loss(padded.to(device), labels, logits.valid, sizes, self.vocabulary.blank, "none")  # type: ignore[arg-type]
        return losses.to(padded.device) / divisors
