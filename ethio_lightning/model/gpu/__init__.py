"""What runs only on a GPU: Triton kernels for what spans frames, and compilation for what does not."""

import os
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, wraps
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ethio_lightning.errors import first_line
from ethio_lightning.progress import say

SWITCH = "ETHIO_GPU_KERNELS"
"""Set to 0, it leaves all the work to torch's own operations."""
_FEWER_CHECKS: dict[str, Any] = {"size_asserts": False, "alignment_asserts": False}
"""The host only just keeps ahead of an H100."""


@cache
def has_kernels(device: torch.device) -> bool:
    """Triton needs a card from Ampere on, and a C compiler, which some compute nodes lack."""
    if os.environ.get(SWITCH) == "0":
        return False
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        from triton.runtime import driver

        with torch.cuda.device(device):
            driver.active.get_current_target()
    except Exception as error:
        say(f"Triton does not work here ({first_line(error)}), so the GPU runs slower code with the same results.")
        return False
    return True


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting for the work that the device has queued."""
    if tensor.is_cpu and device.type == "cuda":
        with torch.cuda.device(device):
            tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


def fetch(tensor: Tensor) -> Callable[[], list[float]]:
    """Begin reading the values. The result waits for them, but not for work that was queued later."""
    if tensor.is_cpu:
        return tensor.tolist
    copy = tensor.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def values() -> list[float]:
        copied.synchronize()
        return copy.tolist()

    return values


@lru_cache(maxsize=4)
def clip_table(lengths: tuple[int, ...], valid: tuple[int, ...], device: torch.device) -> Tensor:
    """A row for each clip: its first frame, its length, and how many of its frames may be read."""
    rows = list(zip(accumulate(lengths, initial=0), lengths, valid, strict=False))
    return send(torch.tensor(rows, dtype=torch.int32), device)


def compile_layers(layers: Iterable[nn.Module]) -> None:
    """Have the `framewise` functions compiled where they train these layers."""
    # torch keeps compiled code in TMPDIR, which a requeued job does not get back.
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(home / "ethio-lightning" / "compiled"))
    # Each compiled function is a fraction of a layer, so gradients are ready for DDP in good time as it is.
    torch._dynamo.config.optimize_ddp = False
    for layer in layers:
        vars(layer)["compiles"] = True


def is_compiled(layer: nn.Module) -> bool:
    return getattr(layer, "compiles", False)


def framewise[R](function: Callable[..., R]) -> Callable[..., R]:
    """For a function of a layer and frames that treats each frame alone. It sees no clips, so one compilation serves
    every layer and every batch.
    """
    compiled = cache(lambda: torch.compile(function, fullgraph=True, options=_FEWER_CHECKS))

    @wraps(function)
    def run(layer: Any, *frames: Tensor) -> R:
        if not (layer.training and is_compiled(layer)) or len(frames[0]) == 1:
            return function(layer, *frames)
        for tensor in frames:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return compiled()(layer, *frames)

    return run
