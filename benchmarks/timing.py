"""Running contenders in turn, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

ETHIO = (sys.executable, "-m", "ethio_lightning")
CONTENDER = (sys.executable, "-m", "benchmarks.contenders")


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float
    output: str = ""


def run(*command: object, env: Mapping[str, str] | None = None) -> Timing:
    """The whole process, start-up included."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        settings = os.environ | {"WANDB_MODE": "disabled"} | dict(env or {})
        process = subprocess.Popen(
            [*map(str, command)], stdout=out, stderr=errors, env=settings, cwd=Path(__file__).parents[1]
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        out.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{errors.read()[-2000:]}")
        return Timing(seconds, usage.ru_maxrss * 1024 / 1e9, out.read())


def self_timed(*command: object, env: Mapping[str, str] | None = None) -> Timing:
    """A process whose last line is the seconds that its work took and, on a GPU, its peak gigabytes there."""
    timing = run(*command, env=env)
    seconds, *device_gb = map(float, timing.output.splitlines()[-1].split())
    return replace(timing, seconds=seconds, peak_gb=device_gb[0] if device_gb else timing.peak_gb)


def contest(title: str, contenders: Mapping[str, Callable[[], Timing]], repeats: int) -> float:
    """Print each contender's times beside the first's, which is ours, and give our median."""
    timings: dict[str, list[Timing]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, contender in contenders.items():
            timings[name].append(timing := contender())
            print(f"{name}: {timing.seconds:.2f} s, {timing.peak_gb:.1f} GB", file=sys.stderr, flush=True)
    ours = median(timing.seconds for timing in next(iter(timings.values())))
    print(f"\n{title}\n\n| | Median s | Least to most | Peak GB | Ours is |\n|---|---|---|---|---|")
    for place, (name, found) in enumerate(timings.items()):
        seconds = [timing.seconds for timing in found]
        ratio = f"{median(seconds) / ours:.2f}x" if place else ""
        peak = max(timing.peak_gb for timing in found)
        print(
            f"| {name} | {median(seconds):.2f} | {min(seconds):.2f} to {max(seconds):.2f} | {peak:.1f} | {ratio} |",
            flush=True,
        )
    return ours
