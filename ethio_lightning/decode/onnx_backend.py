"""The onnxruntime backend, for a folder that `ethio export --onnx` wrote."""

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.decode.backend import ONNX_DESCRIPTION, LogProbabilities, Samples
from ethio_lightning.errors import EthioError, first_line, require_format
from ethio_lightning.files import Json, read_json
from ethio_lightning.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
GRAPHS = {"32-true": "model.onnx", "int8": "model.int8.onnx"}


def require_onnxruntime(*others: str) -> Any:
    if missing := [name for name in ("onnxruntime", *others) if not find_spec(name)]:
        if missing[0] == "onnxruntime" and sys.version_info >= (3, 15):
            raise EthioError("ONNX needs onnxruntime, which has no build for Python 3.15 yet. Use Python 3.14 for it.")
        raise EthioError(f'ONNX needs {missing[0]}. In the checkout, run `pip install ".[onnx]"`.')
    import onnxruntime

    return onnxruntime


class OnnxBackend:
    batch_seconds, batches_at_once = 0, 1

    def __init__(self, folder: Path, precision: str = "auto") -> None:
        runtime, self.description = require_onnxruntime(), read_json(folder / ONNX_DESCRIPTION)
        require_format(self.description.get("format_version"), FORMAT_VERSION, folder / ONNX_DESCRIPTION)
        self.precision = "32-true" if precision == "auto" else precision
        if self.precision not in self.description["digests"]:
            raise EthioError(f"{folder} has no {precision} model. It has {' and '.join(self.description['digests'])}.")
        self.vocabulary = Vocabulary(
            tuple(self.description["tokens"]), self.description["blank"], self.description["space"]
        )
        self.frame_seconds: float = self.description["frame_seconds"]
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = os.process_cpu_count() or 1, 3
        runtime.disable_telemetry_events()
        try:
            self._session = runtime.InferenceSession(folder / GRAPHS[self.precision], options, ["CPUExecutionProvider"])
        except Exception as error:
            raise EthioError(f"{folder} does not load in onnxruntime: {first_line(error)}") from error
        self._engine = f"onnxruntime {runtime.__version__}"
        from ethio_lightning.model.store import read_extractor

        self._extractor = read_extractor(folder)

    def log_probabilities(self, clips: Sequence[Samples]) -> list[LogProbabilities]:
        from ethio_lightning.model.encoder import at_least_a_frame

        outputs = []
        for clip in clips:
            features = self._extractor(at_least_a_frame(clip), sampling_rate=SAMPLE_RATE, return_tensors="np")
            inputs = {"inputs": features[self._extractor.model_input_names[0]]}
            if len(self._session.get_inputs()) > 1:
                inputs["mask"] = features["attention_mask"].astype(np.int64)
            outputs.append(self._session.run(None, inputs)[0][0])
        return outputs

    def describe(self) -> Json:
        import torch

        from ethio_lightning.model.device import device_name

        return {
            "model_digest": self.description["digests"][self.precision],
            "model_revision": "local",
            "parameters": self.description["parameters"],
            "engine": self._engine,
            "precision": self.precision,
            "device": device_name(torch.device("cpu")),
        }
