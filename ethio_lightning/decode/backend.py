"""What decoding needs of a model, and loading the kind of model that a folder holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ethio_lightning.config import precision_name
from ethio_lightning.files import Json
from ethio_lightning.text.vocabulary import Vocabulary

type Samples = NDArray[np.float32]
type LogProbabilities = NDArray[np.float32]


ONNX_DESCRIPTION = "onnx.json"


class Backend(Protocol):
    vocabulary: Vocabulary
    frame_seconds: float
    batches_at_once: int
    batch_seconds: int
    """How much audio it is worth giving at once; 0 for one clip at a time."""

    def log_probabilities(self, clips: Sequence[Samples]) -> list[LogProbabilities]:
        """For each clip of 16 kHz samples, one row a frame and one column a token."""

    def describe(self) -> Json:
        """Its part of the system tuple."""


def load_backend(model: str | Path, device: str, precision: str) -> Backend:
    if Path(model, ONNX_DESCRIPTION).exists():
        from ethio_lightning.decode.onnx_backend import OnnxBackend

        return OnnxBackend(Path(model), precision if precision == "int8" else precision_name(precision))
    precision = precision_name(precision)
    from ethio_lightning.model.inference import TorchBackend

    return TorchBackend.load(model, device, precision)
