"""What the training loop needs of a checkpoint. `cograph.serialization.checkpoint` implements the file."""

from typing import Any, Protocol, Self

from lightning_utilities import apply_to_collection
from torch import Tensor

Snapshot = dict[str, Any]
"""Lightning's checkpoint of one ensemble member. That of a finished member has only its result."""


class Checkpoint(Protocol):
    """The stored progress of one fit."""

    def with_fingerprint(self, fingerprint: str) -> Self:
        """Return the checkpoint for the fit whose data and settings have this `fingerprint`."""

    def read(self) -> dict[int, Snapshot]:
        """Return the snapshots to resume from, by member index."""

    def write(self, snapshots: dict[int, Snapshot], finished: bool, /) -> None:
        """Replace the stored snapshots. `finished` says that every member has finished."""


def copy_snapshot(snapshot: Snapshot | None) -> Any:
    """Copy all tensors to the CPU, because training updates them while another thread may be saving them."""
    return apply_to_collection(snapshot, Tensor, lambda tensor: tensor.detach().to("cpu", copy=True))
