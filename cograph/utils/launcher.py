"""The processes that torchrun or srun has started, read from the environment without importing torch."""

import os
from typing import NamedTuple


class LauncherLayout(NamedTuple):
    """The processes that a launcher has started, and the rank of this one."""

    world_size: int
    local_world_size: int
    rank: int


def read_launcher_layout(num_nodes: int) -> LauncherLayout | None:
    """Return the layout of a fit on `num_nodes` nodes, or None if no launcher started its processes."""
    return _read_torchrun_layout(num_nodes) or _read_srun_layout()


def is_rank_zero(num_nodes: int) -> bool:
    """Return whether this program has or starts rank 0. It does not validate the environment variables."""
    layout = read_launcher_layout(num_nodes)
    if layout:
        return layout.rank == 0
    node_rank = os.environ.get("NODE_RANK", "")
    return num_nodes == 1 or (node_rank.isdigit() and int(node_rank) == 0)


def _read_torchrun_layout(num_nodes: int) -> LauncherLayout | None:
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if "RANK" not in os.environ or world_size <= 1:
        return None
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", world_size // num_nodes))
    return LauncherLayout(world_size, local_world_size, int(os.environ["RANK"]))


def _read_srun_layout() -> LauncherLayout | None:
    """Return the layout of srun's tasks if they have a rendezvous address, and no `NODE_RANK` of their own.

    Without an address they are independent fits, as in a parameter sweep.
    """
    # A batch script that does not call srun has `SLURM_NTASKS` too, but is a single process.
    world_size = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if world_size == 1 or "MASTER_ADDR" not in os.environ or "NODE_RANK" in os.environ:
        return None
    local_world_size = -(-world_size // int(os.environ["SLURM_STEP_NUM_NODES"]))  # rounded up
    rank = int(os.environ["SLURM_NODEID"]) * local_world_size + int(os.environ["SLURM_LOCALID"])
    return LauncherLayout(world_size, local_world_size, rank)
