"""The checkpoint file: the progress of each ensemble member, in one safetensors file.

An unfinished checkpoint resumes only the fit with the same fingerprint, and rejects any other. A finished
one gives the same fit its result at once, in case the model was never saved, and any other overwrites it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from cograph.errors import InputError
from cograph.serialization.base import StoredModel
from cograph.serialization.tensor_file import FileContents, TensorFileFormat
from cograph.training.checkpoint import Snapshot

CHECKPOINT_FORMAT = TensorFileFormat("cograph_checkpoint", 4, "checkpoint", "Remove it to start again.")


class FitOrigin(StoredModel):
    """What a fit began with. A resumed fit needs it before it can compute its fingerprint.

    Attributes:
        seed: The seed.
        first_format: The checkpoint format at that time, which selects the `FitProcedure`.
        default_preset: The settings that `preset="default"` meant at that time.
    """

    seed: int
    first_format: int
    default_preset: dict[str, Any]


class StoredCheckpoint(StoredModel):
    """The JSON of a checkpoint. `snapshots` is the result of `pack_tensors`."""

    origin: FitOrigin
    fingerprint: str
    finished: bool
    snapshots: dict[str, Any]


@dataclass(frozen=True)
class CheckpointFile:
    """The checkpoint of one fit.

    Attributes:
        path: The file, which need not exist yet.
        origin: What the fit began with.
        read_contents: Reads `path`, and migrates it to the newest format.
        fingerprint: The digest of the fit's data and settings.
    """

    path: Path
    origin: FitOrigin
    read_contents: Callable[[Path], FileContents]
    fingerprint: str = ""

    def with_fingerprint(self, fingerprint: str) -> Self:
        """Return the checkpoint for the fit whose data and settings have this `fingerprint`."""
        return replace(self, fingerprint=fingerprint)

    def read(self) -> dict[int, Snapshot]:
        """Return the snapshots to resume from, by member index."""
        if not self.path.exists():
            return {}
        contents = self.read_contents(self.path)
        stored = StoredCheckpoint.model_validate(contents.state)
        if stored.fingerprint == self.fingerprint:
            return unpack_tensors(stored.snapshots, contents.tensors)
        if stored.finished:
            return {}
        raise InputError(
            f"Cannot resume: {self.path} is from an unfinished fit on other data or settings. "
            f"{CHECKPOINT_FORMAT.recovery_advice}"
        )

    def write(self, snapshots: dict[int, Snapshot], finished: bool) -> None:
        """Replace the file, atomically."""
        tensors: dict[str, Tensor] = {}
        packed = pack_tensors(snapshots, "snapshots", tensors)
        stored = StoredCheckpoint(
            origin=self.origin, fingerprint=self.fingerprint, finished=finished, snapshots=packed
        )
        CHECKPOINT_FORMAT.write(self.path, stored.model_dump(), tensors)


def pack_tensors(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """Return nested `value` as JSON, and move its tensors to `tensors`, under keys that begin with `name`.

    A dict becomes a list of pairs, since its keys may be numbers.
    """
    if isinstance(value, Tensor):
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, dict):
        return {"pairs": [[key, pack_tensors(item, f"{name}/{key}", tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [pack_tensors(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
    return value


def unpack_tensors(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Return the inverse of `pack_tensors`."""
    if isinstance(value, dict):
        return (
            tensors[value["tensor"]] if "tensor" in value else dict(unpack_tensors(value["pairs"], tensors))
        )
    if isinstance(value, list):
        return [unpack_tensors(item, tensors) for item in value]
    return value
