"""Tensors and JSON in one safetensors file, with a format version and a checksum. Reading runs no code."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from cograph.errors import InputError, translate_memory_errors
from cograph.utils.files import atomic_path
from cograph.utils.json_encoding import encode_json
from cograph.version import __version__

HEADER_LENGTH_BYTES = 8  # a safetensors file begins with the length of its header


class FileContents(NamedTuple):
    """The JSON `state` and the `tensors` of a file, and the `version` of their format."""

    version: int
    state: dict[str, Any]
    tensors: dict[str, Tensor]


@dataclass(frozen=True)
class TensorFileFormat:
    """One kind of file.

    Attributes:
        metadata_key: The one entry of the safetensors metadata, which holds the JSON.
        version: The newest format version, which is the one written.
        description: The name of the kind of file, in error messages.
        recovery_advice: What to do about a damaged file, in error messages.
    """

    metadata_key: str
    version: int
    description: str
    recovery_advice: str

    def write(self, path: str | os.PathLike[str], state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """Write `state` and `tensors` to `path`, atomically."""
        tensors = {
            name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
        }
        # The checksum is of the state as it will be read.
        state = json.loads(encode_json({"format_version": self.version, "written_by": __version__} | state))
        metadata = {self.metadata_key: encode_json(state | {"sha256": _compute_checksum(state, tensors)})}
        content = safetensors.torch.save(tensors, metadata)  # `save_file` would hide the cause of a failure
        with atomic_path(path) as temporary_path:
            temporary_path.write_bytes(content)

    def read(self, path: str | os.PathLike[str]) -> FileContents:
        """Return the verified contents of `path`, in the format version that it was written in."""
        source = Path(path).expanduser()
        signature = f'{{"__metadata__":{{"{self.metadata_key}":'.encode()
        with source.open("rb") as file:
            prefix = file.read(HEADER_LENGTH_BYTES + len(signature))
        try:
            with translate_memory_errors(), safetensors.safe_open(source, "pt") as reader:
                state = json.loads((reader.metadata() or {})[self.metadata_key])
                is_newer = state["format_version"] > self.version
                tensors = {name: reader.get_tensor(name).clone() for name in reader.keys()}  # noqa: SIM118
        except MemoryError:
            raise
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
            header_start = prefix[HEADER_LENGTH_BYTES:]
            if not prefix or (header_start and signature.startswith(header_start)):
                raise InputError(f"{path} is truncated or damaged. {self.recovery_advice}") from error
            raise InputError(f"{path} is not a cograph {self.description}.") from error
        if is_newer:
            raise InputError(
                f"{path} was written by a newer cograph ({state.get('written_by')}, format "
                f"{state['format_version']}). This one reads up to format {self.version}: upgrade it."
            )
        if state.pop("sha256", None) != _compute_checksum(state, tensors):
            raise InputError(f"{path} is damaged: its checksum does not match. {self.recovery_advice}")
        state.pop("written_by", None)
        version = state.pop("format_version")
        return FileContents(version, state, tensors)


def _compute_checksum(state: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(encode_json(state).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(encode_json([name, str(tensor.dtype), tensor.shape]).encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
