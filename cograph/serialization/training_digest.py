"""The stored schema of a model's record of its training rows."""

import base64
from typing import Self

import numpy as np

from cograph.model_selection.training_digest import TrainingDigest
from cograph.serialization.base import StoredModel

KEY_TYPE = "<u8"


class StoredTrainingDigest(StoredModel):
    """A `TrainingDigest`. Its arrays of keys are little-endian 64-bit integers in Base64."""

    variates: list[str]
    row_keys: str
    row_folds: list[int]
    window_keys: str
    max_key: int
    member_folds: list[int | None]

    @classmethod
    def from_digest(cls, digest: TrainingDigest) -> Self:
        """Return the stored form of `digest`."""
        return cls(
            variates=digest.variates,
            row_keys=_encode_keys(digest.row_keys),
            row_folds=digest.row_folds.tolist(),
            window_keys=_encode_keys(digest.window_keys),
            max_key=digest.max_key,
            member_folds=digest.member_folds,
        )

    def to_digest(self) -> TrainingDigest:
        """Return the digest."""
        return TrainingDigest(
            variates=self.variates,
            row_keys=_decode_keys(self.row_keys),
            row_folds=np.array(self.row_folds, np.int64),
            window_keys=_decode_keys(self.window_keys),
            max_key=self.max_key,
            member_folds=self.member_folds,
        )


def _encode_keys(keys: np.ndarray) -> str:
    return base64.b64encode(keys.astype(KEY_TYPE).tobytes()).decode()


def _decode_keys(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), KEY_TYPE).astype(np.uint64)
