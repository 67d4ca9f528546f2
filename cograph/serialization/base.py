"""The base class of every stored schema."""

from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    """A part of a stored file, as JSON-compatible fields.

    The field names are the file format. They are declared apart from the runtime classes, so that renaming
    an attribute changes no file. Changing a field requires a new format version and a migration in
    `cograph.compat`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class StoredArrays(StoredModel):
    """A part whose fields are the arrays and scalars of a runtime object, under the same names."""

    @classmethod
    def from_arrays(cls, source: object) -> Self:
        """Return the stored form of the attributes of `source`."""
        return cls(**{name: np.asarray(getattr(source, name)).tolist() for name in cls.model_fields})

    def to_arrays(self) -> dict[str, Any]:
        """Return the fields by name, with lists as arrays."""
        return {name: np.array(value) if isinstance(value, list) else value for name, value in self}
