"""The bodies of the service's requests and responses."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from cograph.streaming.backend import Status


class Tables(BaseModel):
    """Tables as lists of rows. Each row maps the column names of the training data to cells."""

    model_config = ConfigDict(extra="forbid")

    events: list[dict[str, Any]] = Field(description="The readings, in long or wide format.")
    static: list[dict[str, Any]] | None = Field(
        default=None, description="The static features, with one row for each id, if the model uses any."
    )


class PredictionRow(BaseModel):
    """One id and time. The further keys are the model's prediction columns, such as p_<class>."""

    model_config = ConfigDict(extra="allow")

    id: int | str | None = Field(description="The id, or null for rows that had none.")
    time: float | str | None = Field(description="A number or ISO 8601 text, or null for a rejected id.")
    status: Status = Field(description="Any status but ok means that the id's readings were not applied.")
    message: str = Field(description="The cause of a rejection, or any warnings.")


class Predictions(BaseModel):
    """The result of a request."""

    predictions: list[PredictionRow] = Field(description="The rows of each id, in the order of the events.")


class Deletion(BaseModel):
    """The result of deleting an id."""

    deleted: bool = Field(description="Whether the id had a state.")


class Health(BaseModel):
    """The answer of a running service."""

    status: str = Field(description="Always ok.")
