"""The ranks of a distributed fit, their rendezvous, and collective operations.

A program is one invocation of the user's script. Under torchrun or srun there is one program for each rank.
Otherwise there is one on each node, which starts a worker for each device if the node has several.
"""

import itertools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Self

import torch.distributed as dist

from cograph.errors import InputError
from cograph.utils.launcher import LauncherLayout, read_launcher_layout

RENDEZVOUS_TIMEOUT = timedelta(minutes=30)  # other nodes may still be reading their data

_store_key_counter = itertools.count()


@dataclass(frozen=True)
class DistributedContext:
    """The process layout of a fit, the rank of this process in it, and the rendezvous address."""

    num_nodes: int = 1
    devices_per_node: int = 1  # on each node
    node_rank: int = 0
    local_rank: int | None = 0  # None in a program that starts a worker for each device
    address: str = "127.0.0.1"
    port: int = 0  # 0 if there is only one program

    @classmethod
    def from_environment(cls, devices: int, num_nodes: int) -> Self:
        """Derive the layout from the estimator's parameters and the environment variables."""
        layout = read_launcher_layout(num_nodes)
        if layout:
            return cls._from_launcher(layout, devices, num_nodes)
        local_rank = 0 if devices == 1 else None
        if num_nodes == 1:
            return cls(num_nodes=1, devices_per_node=devices, node_rank=0, local_rank=local_rank)
        node_rank = os.environ.get("NODE_RANK", "")
        if not (node_rank.isdigit() and int(node_rank) < num_nodes):
            raise InputError(
                f"With num_nodes={num_nodes}, start the program on every node with torchrun, or with "
                f"NODE_RANK (0 to {num_nodes - 1}), MASTER_ADDR and MASTER_PORT set."
            )
        address, port = _read_rendezvous_address()
        return cls(num_nodes, devices, int(node_rank), local_rank, address, port)

    @classmethod
    def _from_launcher(cls, layout: LauncherLayout, devices: int, num_nodes: int) -> Self:
        world_size, local_world_size, rank = layout
        if (
            devices not in (1, local_world_size)
            or num_nodes not in (1, world_size // local_world_size)
            or world_size % local_world_size
        ):
            raise InputError(
                f"The launcher started {world_size} processes, {local_world_size} on this node, which is "
                f"inconsistent with devices={devices} and num_nodes={num_nodes}. Omit both parameters, and "
                "start the same number of processes on every node."
            )
        node_rank, local_rank = divmod(rank, local_world_size)
        address, port = _read_rendezvous_address()
        return cls(world_size // local_world_size, local_world_size, node_rank, local_rank, address, port)

    @property
    def world_size(self) -> int:
        """The number of ranks."""
        return self.num_nodes * self.devices_per_node

    @property
    def rank(self) -> int:
        """The global rank of this process, or of its first worker."""
        return self.node_rank * self.devices_per_node + (self.local_rank or 0)

    def open_store(self) -> dist.TCPStore:
        """Open the key-value store for the rendezvous. The first program hosts it, unless torchrun does."""
        if self.port == 0:
            return _create_store(self.address, 0, True)
        is_hosted_by_torchrun = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        return _get_persistent_store(self.address, self.port, self.rank == 0 and not is_hosted_by_torchrun)

    def run_in_first_program(self, action: Callable[[], Any]) -> Any:
        """Call `action` in the first program, and return its result in all programs.

        The result must be small and JSON-serializable. No process group is required.
        """
        if self.port == 0:
            return action()
        store = self.open_store()
        key = create_store_key()
        if self.rank == 0:
            store.set(key, json.dumps(action()))
        return json.loads(store.get(key))

    def init_process_group(self, store_key: str, backend: str) -> bool:
        """Join the process group, and return whether this call created it. A program may already have one."""
        if self.world_size == 1 or dist.is_initialized():
            return False
        store = dist.PrefixStore(store_key, _create_store(self.address, self.port, False))
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.world_size)
        return True

    def run_on_rank_zero[Result](self, action: Callable[[], Result]) -> Result:
        """Call `action` on rank 0, and broadcast its result, `InputError` or `OSError` to all ranks."""
        if self.world_size == 1:
            return action()
        objects: list[Any] = [None]
        if self.rank == 0:
            try:
                objects = [action()]
            except (InputError, OSError) as error:
                objects = [error]
        dist.broadcast_object_list(objects)
        (result,) = objects
        if isinstance(result, Exception):
            raise result
        return result

    def all_gather[Item](self, item: Item) -> list[Item]:
        """Return the `item` of every process, in rank order."""
        items = [item] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(items, item)
        return items


def is_first_process(num_nodes: int = 1) -> bool:
    """Return whether this process should report and save, when several programs run one fit.

    Args:
        num_nodes: The estimator's `num_nodes`. Omit it under torchrun or srun.

    Returns:
        True on rank 0 under torchrun, in task 0 under srun, on the node with `NODE_RANK=0` otherwise, and in
        a single program.

    Raises:
        InputError: If the environment variables of a distributed launch are missing, or are inconsistent
            with `num_nodes`.

    Example:
        >>> from cograph.training import is_first_process
        >>> is_first_process()
        True
    """
    context = DistributedContext.from_environment(1, num_nodes)
    if context.world_size == 1:  # srun also starts tasks that each run a fit of their own
        return os.environ.get("SLURM_PROCID", "0") == "0"
    return context.rank == 0


def create_store_key() -> str:
    """Return an unused store key. Programs that make the same sequence of calls get the same keys."""
    restart_count = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
    return f"cograph/{restart_count}/{next(_store_key_counter)}"


def _read_rendezvous_address() -> tuple[str, int]:
    address = os.environ.get("MASTER_ADDR")
    port = os.environ.get("MASTER_PORT", "")
    if not (address and port.isdigit() and int(port)):
        raise InputError(
            "Set MASTER_ADDR and MASTER_PORT to the first node's address and a free port on it; got "
            f"MASTER_ADDR={address!r} and MASTER_PORT={port!r}."
        )
    return address, int(port)


def _create_store(address: str, port: int, is_master: bool) -> dist.TCPStore:
    return dist.TCPStore(
        address,
        port,
        world_size=None,
        is_master=is_master,
        timeout=RENDEZVOUS_TIMEOUT,
        wait_for_workers=False,
        multi_tenant=port != 0,
        use_libuv=sys.platform != "win32",  # torch's Windows wheels are built without it
    )


# This store outlives a fit, because another program may start the next fit before this program does.
_get_persistent_store = cache(_create_store)
