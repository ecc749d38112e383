"""Which process of a job this is, as torchrun, srun or Lightning's own launcher tells it."""

import os
from dataclasses import dataclass
from typing import Literal, Self


@dataclass(frozen=True)
class Rank:
    index: int = 0
    local_index: int = 0
    world_size: int = 1
    nodes: int = 1
    launcher: Literal["torchrun", "srun"] | None = None

    @classmethod
    def of_this_process(cls) -> Self:
        env = os.environ
        if "TORCHELASTIC_RUN_ID" in env:
            world_size = int(env["WORLD_SIZE"])
            nodes = world_size // int(env["LOCAL_WORLD_SIZE"])
            return cls(int(env["RANK"]), int(env["LOCAL_RANK"]), world_size, nodes, "torchrun")
        # A batch shell has SLURM_PROCID too, but only srun's tasks belong to a step.
        if int(env.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
            tasks, nodes = int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_STEP_NUM_NODES"])
            return cls(int(env["SLURM_PROCID"]), int(env["SLURM_LOCALID"]), tasks, nodes, "srun")
        if "LOCAL_RANK" in env:
            return cls(int(env["LOCAL_RANK"]), int(env["LOCAL_RANK"]), int(env.get("WORLD_SIZE", "1")))
        return cls()
