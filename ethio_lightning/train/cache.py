"""The frozen bottom's output for each clip, computed once."""

import hashlib
import uuid
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from ethio_lightning.data import MAX_CLIP_SECONDS, SAMPLE_RATE
from ethio_lightning.decode.backend import Samples
from ethio_lightning.evaluate.system import Clip
from ethio_lightning.files import digest, replacing
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.model.device import DTYPES, autocast, for_each
from ethio_lightning.model.linear import prepared_weights
from ethio_lightning.model.packed import Packed
from ethio_lightning.model.store import write_tensors
from ethio_lightning.progress import Bar
from ethio_lightning.signals import StopRequest

FORMAT_VERSION = 1
_CLIPS_PER_PART = 32


class FeatureCache:
    """The folder is named by the network, and each entry by its audio, so a stale entry cannot be found."""

    longest_samples = MAX_CLIP_SECONDS * SAMPLE_RATE

    def __init__(self, root: Path, model: AcousticModel, encoder_digest: str, precision: str) -> None:
        self.model, self.precision = model, precision
        key = [FORMAT_VERSION, encoder_digest, model.encoder.extractor.to_dict(), model.frozen_layers, precision]
        self.folder = root / digest(key)[:24]
        self._entries: dict[str, tuple[Path, int]] = {}

    def scan(self) -> None:
        for part in sorted(self.folder.glob("[!.]*.safetensors")):
            try:
                with safe_open(part, "pt") as file:
                    self._entries |= {name: (part, int(valid)) for name, valid in file.metadata().items()}
            except SafetensorError:
                part.unlink(missing_ok=True)

    def get(self, audio_sha256: str) -> Packed | None:
        if audio_sha256 not in self._entries:
            return None
        part, valid = self._entries[audio_sha256]
        with safe_open(part, "pt") as file:
            return Packed.single(file.get_tensor(audio_sha256).clone(), valid)

    def for_samples(self, samples: Samples) -> Packed | None:
        return self.get(hashlib.sha256((samples * 2**15).astype(np.int16).data).hexdigest())

    def fill(self, clips: Sequence[Clip], stop: StopRequest, *, visible: bool) -> bool:
        """Compute the clips that are not there yet, a part at a time. False if it was interrupted."""
        self.scan()
        missing = {
            row["audio_sha256"]: (shards, row)
            for shards, row in clips
            if 0 < (row["samples"] or 0) <= self.longest_samples and row["audio_sha256"] not in self._entries
        }
        if not missing:
            return True
        model = self.model

        def compute(clip: Clip) -> Packed | None:
            if stop.due():
                return None
            shards, row = clip
            with autocast(model.device, self.precision):
                return model.bottom(model.inputs(shards.read(row)).to(model.device))

        with (
            Bar(
                "Caching the frozen layers", sum(row["samples"] for _, row in missing.values()), visible=visible
            ) as bar,
            prepared_weights(model.frozen_modules(), DTYPES[self.precision]),
        ):
            for part in batched(missing.values(), _CLIPS_PER_PART, strict=False):
                outputs: dict[str, torch.Tensor] = {}
                valid = {}
                for (_, row), frames in zip(part, for_each(compute, part, model.device), strict=True):
                    if frames:
                        name, stop.made_progress = row["audio_sha256"], True
                        outputs[name], valid[name] = frames.values.cpu(), str(frames.valid[0])
                        bar.advance(row["samples"])
                if outputs:
                    # Runs may share a cache, so no two write the same name.
                    with replacing(self.folder / f"{uuid.uuid4().hex}.safetensors") as draft:
                        write_tensors(draft, outputs, valid)
                if stop.due():
                    return False
        return True
