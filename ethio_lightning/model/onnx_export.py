"""Writing a model as ONNX, for one clip of any length."""

import logging
import warnings
from pathlib import Path
from typing import Any, override
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from transformers.models.wav2vec2_bert import modeling_wav2vec2_bert

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.files import share_like_its_folder
from ethio_lightning.model.acoustic import AcousticModel


def _relative_bias(attention: Any, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """Stock's bias without its T x T x 64 table, which would take a gigabyte in each layer at 40 s."""
    left, right = attention.left_max_position_embeddings, attention.right_max_position_embeddings
    frame = torch.arange(query.shape[2])
    distance = (frame[None] - frame[:, None]).clamp(-left, right) + left
    by_distance = query @ attention.distance_embedding.weight.T * attention.scaling
    return query, by_distance.flatten(2).index_select(
        2, (frame[:, None] * (left + right + 1) + distance).flatten()
    ).unflatten(2, distance.shape)


class _OneClip(nn.Module):
    def __init__(self, stock: nn.Module) -> None:
        super().__init__()
        self.stock = stock

    @override
    def forward(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.stock(inputs, attention_mask=mask).logits.log_softmax(-1)


def write_fp32(model: AcousticModel, path: Path) -> None:
    """The weights go in a file beside it, since ONNX holds at most 2 GB in one."""
    example = model.inputs(np.random.default_rng(0).normal(0, 0.1, 3 * SAMPLE_RATE).astype(np.float32))
    inputs = {"inputs": example.values[None]}
    if model.stock.main_input_name == "input_features":
        inputs["mask"] = (torch.arange(len(example.values)) < len(example.values) - 1).long()[None]
    model.stock.set_attn_implementation("eager")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with (
        warnings.catch_warnings(action="ignore"),
        patch.object(modeling_wav2vec2_bert, "_apply_relative_key_position_encoding", _relative_bias),
    ):
        torch.onnx.export(
            _OneClip(model.stock).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["log_probabilities"],
            dynamic_shapes=tuple({1: torch.export.Dim.DYNAMIC} for _ in inputs),
            external_data=True,
            verbose=False,
        )


def write_int8(source: Path, path: Path) -> None:
    """Only the linear layers: quantized convolutions run slower and lose letters."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    graph = onnx.load(source)
    # The exporter's notes of shapes contradict what the quantizer infers.
    del graph.graph.value_info[:]
    logging.disable(logging.WARNING)
    try:
        quantize_dynamic(
            graph,
            path,
            ["MatMul"],
            per_channel=True,
            # Without VNNI, sums of full 8-bit products overflow on x86.
            reduce_range=True,
            weight_type=QuantType.QInt8,
            use_external_data_format=True,
        )
    finally:
        logging.disable(logging.NOTSET)
    share_like_its_folder(Path(f"{path}.data"))
