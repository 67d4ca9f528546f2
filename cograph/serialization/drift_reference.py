"""The stored schema of a `DriftReference`."""

from typing import Self

from cograph.diagnostics.drift_profile import DriftProfile, DriftReference
from cograph.serialization.base import StoredArrays, StoredModel


class StoredDriftProfile(StoredArrays):
    """A `DriftProfile` of `V` network variates."""

    block_duration: float
    count: list[list[int]]  # [3, V]
    mean: list[list[float]]  # [3, V]
    variance: list[list[float]]  # [3, V]
    correlation: list[list[float]]  # [3, V]
    median: list[float]  # [V]


class StoredDriftReference(StoredModel):
    """A `DriftReference`."""

    profiles: list[StoredDriftProfile]
    group_size: float

    @classmethod
    def from_reference(cls, reference: DriftReference) -> Self:
        """Convert `reference` to its stored form."""
        profiles = list(map(StoredDriftProfile.from_arrays, reference.profiles))
        return cls(profiles=profiles, group_size=reference.group_size)

    def to_reference(self) -> DriftReference:
        """Build the runtime reference."""
        profiles = [DriftProfile(**profile.to_arrays()) for profile in self.profiles]
        return DriftReference(profiles, self.group_size)
