"""The torch backend: from samples to log-probabilities, for the probe and for a stored model alike."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from ethio_lightning import hub
from ethio_lightning.files import Json
from ethio_lightning.heap import trim_now_and_then
from ethio_lightning.model import store
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.model.device import CPU, DTYPES, autocast, device_and_precision, device_name, for_each
from ethio_lightning.model.linear import prepare_weights
from ethio_lightning.model.packed import Packed

_GPU_BATCH_SECONDS, _CPU_BATCH_SECONDS_PER_CORE = 300, 90
_GPU_BATCHES_AT_ONCE = 4
"""Reading and searching take the host longer than the network takes the card, so batches overlap."""


def describe(folder: Path, stock: torch.nn.Module, device: torch.device, precision: str) -> Json:
    """A torch model's part of the system tuple."""
    return {
        "model_digest": store.weights_digest(folder),
        "model_revision": hub.model_revision(folder) or "local",
        "parameters": sum(parameter.numel() for parameter in stock.parameters()),
        "engine": f"torch {torch.__version__}",
        "precision": precision,
        "device": device_name(device),
    }


class TorchBackend:
    def __init__(
        self,
        model: AcousticModel,
        precision: str,
        cached_bottom: Callable[[NDArray[np.float32]], Packed | None] = lambda _: None,
    ) -> None:
        self.model, self.precision, self.cached_bottom = model, precision, cached_bottom
        self.vocabulary, self.frame_seconds = model.vocabulary, model.encoder.frame_seconds
        # One clip fills a core, and alone it is rounded the same way whatever else is transcribed.
        self.packs_clips = model.device.type == "cuda"
        cores = torch.get_num_threads()
        self.batch_seconds = (
            _GPU_BATCH_SECONDS if self.packs_clips else _CPU_BATCH_SECONDS_PER_CORE * cores * (cores > 1)
        )
        self.batches_at_once = _GPU_BATCHES_AT_ONCE if self.packs_clips else 1
        self.folder = Path()

    @classmethod
    def load(cls, name: str | Path, device: str = "auto", precision: str = "auto") -> Self:
        folder = hub.model_folder(name)
        model = store.load_model(folder)
        if precision == "auto":
            precision = getattr(model.stock.config, "ethio", {}).get("precision", "auto")
        chosen, precision = device_and_precision(device, precision)
        backend = cls(model.to(chosen), precision)
        prepare_weights(model.encoder.base.modules(), DTYPES[backend.precision])
        backend.folder = folder
        return backend

    def describe(self) -> Json:
        return describe(self.folder, self.model.stock, self.model.device, self.precision)

    def log_probabilities(self, clips: Sequence[NDArray[np.float32]]) -> list[NDArray[np.float32]]:
        if self.packs_clips:
            return self._together(clips)
        trim_now_and_then()
        # The longest first, so that the cores finish together.
        order = sorted(range(len(clips)), key=lambda position: -len(clips[position]))
        alone = for_each(self._together, [[clips[position]] for position in order], self.model.device)
        found = dict(zip(order, alone, strict=True))
        return [found[position][0] for position in range(len(clips))]

    @torch.no_grad()
    def _together(self, clips: Sequence[NDArray[np.float32]]) -> list[NDArray[np.float32]]:
        model, cached = self.model, [self.cached_bottom(clip) for clip in clips]
        with autocast(model.device, self.precision):
            if all(cached):
                frames = Packed.join([frames for frames in cached if frames]).to(model.device)
            else:
                # On a CPU this already runs in one of those threads.
                inputs = for_each(model.inputs, clips, CPU) if self.packs_clips else map(model.inputs, clips)
                frames = model.bottom(Packed.join(list(inputs)).to(model.device))
            logits = model.top(frames)
        return [clip.numpy() for clip in logits.holding(logits.values.log_softmax(-1).cpu()).clips()]
