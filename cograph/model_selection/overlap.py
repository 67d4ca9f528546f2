"""Recognition of long training recordings in new data, from digests of their points.

A model stores neither the ids nor the values of the recordings. It stores a few times of each, and a digest
of the points that lead up to each of those times.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cograph.data.points import searchsorted_spans
from cograph.preprocessing import PreprocessedDataset

POINTS_PER_DIGEST = 32
DIGEST_COUNT_RANGE = (4, 32)  # of one recording
MAX_DIGESTS = 8_192  # of all recordings, unless that gives each too few
MAX_CHUNK_DIGESTS = 16_384  # computed at once
MIN_MATCH_FRACTION = 0.75  # of a recording's digests that an observation spans; some values may be revised


@dataclass(frozen=True)
class RecordingSignature:
    """What identifies one training recording.

    Attributes:
        times: The sorted times of the digests. The last one is the end of the recording.
        digests: One for each time. With none, any observation with a point at the end time is a match.
    """

    times: list[float]
    digests: list[int]

    @property
    def end_time(self) -> float:
        """The last time of the recording."""
        return self.times[-1]


def compute_signatures(inputs: PreprocessedDataset) -> list[RecordingSignature]:
    """Return the signature of each observation. All must have points."""
    data = inputs.data
    if not len(data):
        return []
    digest_count = int(np.clip(MAX_DIGESTS // len(data), *DIGEST_COUNT_RANGE))
    start, stop = data.get_spans()
    rows = start[:, None] + ((stop - start)[:, None] * np.arange(1, digest_count + 1) - 1) // digest_count
    times = data.storage.time[rows]
    digests = _compute_digests(inputs, np.arange(len(data)).repeat(digest_count), times.ravel())
    return list(map(RecordingSignature, times.tolist(), digests.reshape(times.shape).tolist()))


def find_training_ends(signatures: list[RecordingSignature], inputs: PreprocessedDataset) -> np.ndarray:
    """Return the `[G]` end time of the training recording that each observation overlaps, or NaN."""
    data = inputs.data
    training_end = np.full(len(data), np.nan)
    if not signatures:
        return training_end
    stored = pd.DataFrame(
        [
            (recording, time, digest)
            for recording, signature in enumerate(signatures)
            for time, digest in zip(signature.times, signature.digests, strict=False)
        ],
        columns=["recording", "time", "digest"],
    ).astype({"recording": np.int64, "time": np.float64, "digest": np.int64})
    unsigned_ends = [signature.end_time for signature in signatures if not signature.digests]
    points = data.get_points()
    is_candidate = pd.Series(points.time).isin([*stored["time"], *unsigned_ends]).to_numpy()
    candidates = pd.DataFrame(
        {"observation": points.observation[is_candidate], "time": points.time[is_candidate]}
    ).drop_duplicates()
    observation_index = candidates["observation"].to_numpy()
    time = candidates["time"].to_numpy()
    is_unsigned_end = np.isin(time, unsigned_ends)
    np.fmax.at(training_end, observation_index[is_unsigned_end], time[is_unsigned_end])

    candidates["digest"] = _compute_digests(inputs, observation_index, time)
    # Recordings with equal points, such as zeros, are represented by one of them, so the join stays small.
    matches = candidates.merge(stored.drop_duplicates(["time", "digest"]))
    observed_digests = set(zip(observation_index.tolist(), candidates["digest"].tolist(), strict=True))
    start, stop = data.get_spans()
    for observation, recording in matches[["observation", "recording"]].drop_duplicates().to_numpy().tolist():
        signature = signatures[recording]
        is_match = np.array([(observation, digest) in observed_digests for digest in signature.digests])
        # The digests at the start of an observation that was cropped cannot match.
        first_row = min(start[observation] + POINTS_PER_DIGEST, stop[observation] - 1)
        first_time, last_time = data.storage.time[[first_row, stop[observation] - 1]]
        times = np.array(signature.times)
        is_spanned = (first_time <= times) & (times <= last_time)
        if is_match[is_match | is_spanned].mean() >= MIN_MATCH_FRACTION:
            training_end[observation] = np.fmax(training_end[observation], signature.end_time)
    return training_end


def _compute_digests(
    inputs: PreprocessedDataset, observation_index: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """Hash the last points up to each `time`, at which the observation must have a point.

    The hash of the points is a sum, so the order of simultaneous points does not matter.
    """
    storage = inputs.data.storage
    observation_start, observation_stop = inputs.data.get_spans(observation_index)
    stop = searchsorted_spans(storage.time, observation_start, observation_stop, time)
    first_time = storage.time[np.maximum(stop - POINTS_PER_DIGEST, observation_start)]
    start = searchsorted_spans(storage.time, observation_start, stop, np.nextafter(first_time, -np.inf))
    digests = np.zeros(len(time), np.uint64)
    for offset in range(0, len(time), MAX_CHUNK_DIGESTS):
        chunk = slice(offset, offset + MAX_CHUNK_DIGESTS)
        points = inputs.encode_variates(storage.take_spans(start[chunk], stop[chunk]))
        # The mantissa is rounded, so that a value matches after a round trip through text.
        mantissa, exponent = np.frexp(points.value.astype(np.float64))
        columns = [points.time, points.variate, np.ldexp(mantissa.astype(np.float32).astype(float), exponent)]
        table = pd.DataFrame(np.column_stack(columns).astype(np.float64) + 0.0)
        np.add.at(
            digests[chunk], points.observation, pd.util.hash_pandas_object(table, index=False).to_numpy()
        )
    return digests.view(np.int64)
