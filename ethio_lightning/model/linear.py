"""Linear layers and dense convolutions as matrix products, on weights prepared once where they do not change."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

type Dense = nn.Linear | nn.Conv1d

_USUAL_FRAMES = 512


def _matrix(module: Dense) -> Tensor:
    """A convolution's columns are ordered by tap and then by channel, as frames lie in memory."""
    has_taps = isinstance(module, nn.Conv1d) and module.kernel_size[0] > 1
    return (module.weight.mT if has_taps else module.weight).flatten(1)


def linear(values: Tensor, module: Dense) -> Tensor:
    if (prepared := getattr(module, "prepared", None)) is None:
        return F.linear(values, _matrix(module), module.bias)
    weight, bias = prepared
    values = values.to(weight.dtype)
    if weight.is_mkldnn:
        return torch.ops.mkldnn._linear_pointwise(values.contiguous(), weight, bias, "none", [], "")
    return F.linear(values, weight, bias)


def _onednn_takes(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


@torch.no_grad()
def prepare_weights(modules: Iterable[nn.Module], dtype: torch.dtype) -> list[Dense]:
    """Cast each weight once and, on a CPU, lay it out as oneDNN multiplies it. For inference only."""
    dense: list[Dense] = [
        module
        for module in modules
        if isinstance(module, nn.Linear) or (isinstance(module, nn.Conv1d) and module.groups == 1)
    ]
    for module in dense:
        weight = _matrix(module).to(dtype).contiguous()
        if weight.is_cpu and _onednn_takes(dtype):
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_FRAMES)
        vars(module)["prepared"] = weight, None if module.bias is None else module.bias.to(dtype)
    return dense


@contextmanager
def prepared_weights(modules: Iterable[nn.Module], dtype: torch.dtype) -> Iterator[None]:
    dense = prepare_weights(modules, dtype)
    try:
        yield
    finally:
        for module in dense:
            del vars(module)["prepared"]
