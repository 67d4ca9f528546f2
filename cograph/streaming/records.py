"""The record of one id, and its encoding as text and bytes."""

import hashlib
import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import safetensors.numpy

from cograph.streaming.backend import Arrays, IdAttributes, IdState
from cograph.utils.json_encoding import encode_json

READINGS_PREFIX = "readings."


class IdRecord(NamedTuple):
    """Everything that is stored for one id.

    Attributes:
        backend: The name of the backend that `state` belongs to.
        state: The backend's state.
        attributes: The id's static features, birth time and time zone.
        update_digests: Hashes of its latest updates, by which a retry is recognised.
    """

    backend: str
    state: IdState
    attributes: IdAttributes
    update_digests: list[str]


def encode_record(record: IdRecord) -> tuple[str, bytes]:
    """Return the header and the arrays of `record`, without the summary of its state."""
    state = record.state
    arrays = {"watermark": np.array([state.watermark]), "times": state.times}
    labels = {}
    for name in sorted(state.readings):  # equal states then have equal bytes
        column = state.readings[name]
        if column.dtype == object:
            column, uniques = pd.factorize(column)
            labels[READINGS_PREFIX + name] = uniques.tolist()
        arrays[READINGS_PREFIX + name] = column
    header = {
        "backend": record.backend,
        "labels": labels,
        "static": record.attributes.static,
        "birth_time": record.attributes.birth_time,
        "zone": record.attributes.zone,
        "update_digests": record.update_digests,
        "has_summary": state.summary is not None,
    }
    return encode_json(header), encode_arrays(arrays)


def decode_record(header_text: str, content: bytes, summary_content: bytes | None) -> IdRecord | None:
    """Invert `encode_record`, or return None if the record's summary is missing."""
    header = json.loads(header_text)
    if header.get("has_summary", False) != (summary_content is not None):
        return None
    arrays = safetensors.numpy.load(content)
    for name, labels in header["labels"].items():
        arrays[name] = np.array([*labels, None], object)[arrays[name]]
    state = IdState(
        {
            name.removeprefix(READINGS_PREFIX): arrays[name]
            for name in arrays
            if name.startswith(READINGS_PREFIX)
        },
        arrays["times"],
        float(arrays["watermark"][0]),
        None if summary_content is None else safetensors.numpy.load(summary_content),
    )
    attributes = IdAttributes(header["static"], header["birth_time"], header["zone"])
    return IdRecord(header["backend"], state, attributes, header["update_digests"])


def encode_arrays(arrays: Arrays) -> bytes:
    """Return numeric `arrays` in the format of safetensors."""
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def compute_checksum(text: str, content: bytes) -> str:
    """Return the SHA-256 of `text` and `content`."""
    checksum = hashlib.sha256(text.encode())
    checksum.update(content)
    return checksum.hexdigest()
