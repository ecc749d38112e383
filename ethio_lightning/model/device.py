"""What the hardware can really do: the device, its precision and its memory."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from ethio_lightning.errors import EthioError
from ethio_lightning.heap import keep_few_kernels, keep_freed_memory
from ethio_lightning.ranks import Rank

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
CPU = torch.device("cpu")


def choose_device(name: str = "auto", local_rank: int = 0) -> torch.device:
    if name not in {"auto", "cpu", "cuda"}:
        raise EthioError(f"Unknown device {name!r}. Use auto, cpu or cuda.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    if not torch.cuda.is_available():
        raise EthioError("torch sees no GPU here. Ask for one in the job, or use the device `cpu`.")
    device = torch.device("cuda", local_rank % torch.cuda.device_count())
    require_kernels(torch.cuda.get_device_capability(device), torch.cuda.get_arch_list())
    return device


def require_kernels(capability: tuple[int, int], built_for: list[str]) -> None:
    """Refuse a card that this build of torch sees, but has no code for."""
    card = 10 * capability[0] + capability[1]
    targets = [
        (kind, int(number.rstrip("af"))) for kind, _, number in (arch.partition("_") for arch in built_for) if number
    ]
    # Machine code runs on later cards of its own generation, and `compute_` code on any later card.
    if not targets or any(
        arch <= card and (kind == "compute" or arch // 10 == capability[0]) for kind, arch in targets
    ):
        return
    build = "its CUDA 12.6 build (cu126)" if card < min(arch for _, arch in targets) else "its newest CUDA build"
    raise EthioError(
        f"This GPU has compute capability {capability[0]}.{capability[1]}, and torch {torch.__version__} was built for "
        f"{', '.join(built_for)}. Install {build}, as PyTorch's installation page describes."
    )


def choose_precision(wanted: str, device: torch.device) -> str:
    """`auto` is the fastest precision that the hardware has. torch's own test would count emulated bf16."""
    if device.type == "cuda":
        capability = torch.cuda.get_device_capability(device)
        best = "bf16-mixed" if capability >= (8, 0) else "16-mixed" if capability >= (7, 0) else "32-true"
        return best if wanted in {"auto", "bf16-mixed"} else wanted
    features = torch.cpu.get_capabilities()
    has_bf16 = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return ("bf16-mixed" if has_bf16 else "32-true") if wanted == "auto" else wanted


def device_and_precision(device: str, precision: str) -> tuple[torch.device, str]:
    """For inference in this process, which may be one of a job's."""
    rank = Rank.of_this_process()
    tune_cpu(rank.world_size // rank.nodes)
    keep_few_kernels(torch.get_num_threads())
    chosen = choose_device(device, rank.local_index)
    return chosen, choose_precision(precision, chosen)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, DTYPES[precision], enabled=precision != "32-true", cache_enabled=True)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    with suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    return platform.machine()


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@cache
def _single_threaded_workers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "clip", torch.set_num_threads, (1,))


def for_each[T, R](work: Callable[[T], R], items: Sequence[T], device: torch.device) -> Iterator[R]:
    """In order. On a CPU each core takes whole items, which is faster than all cores waiting for each other on one."""
    cores = torch.get_num_threads()
    if device.type == "cuda" or cores == 1 or len(items) <= max(1, cores // 2):
        return map(work, items)
    return _single_threaded_workers(cores).map(work, items)


def tune_cpu(ranks_on_node: int = 1) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        share = (os.cpu_count() or 1) // ranks_on_node
        granted = int(os.environ.get("SLURM_CPUS_PER_TASK", share))
        torch.set_num_threads(max(1, min(torch.get_num_threads(), os.process_cpu_count() or 1, share, granted)))
    keep_freed_memory()
