"""The registry of the tasks' stored schemas."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

from cograph.serialization.base import StoredModel
from cograph.tasks.base import Task


class StoredTask(StoredModel):
    """The stored form of one task class."""

    @classmethod
    @abstractmethod
    def from_task(cls, task: Any) -> Self:
        """Return the stored form of a fitted task of the class that this schema is registered for."""

    @abstractmethod
    def to_task(self) -> Task:
        """Return the fitted task."""


_schemas_by_kind: dict[str, type[StoredTask]] = {}
_kinds_by_task: dict[type[Task], str] = {}


def register_task[Schema: StoredTask](
    kind: str, task_class: type[Task]
) -> Callable[[type[Schema]], type[Schema]]:
    """Return a decorator that registers the schema of `task_class`. `kind` identifies it in a file."""

    def register_schema(schema: type[Schema]) -> type[Schema]:
        _schemas_by_kind[kind] = schema
        _kinds_by_task[task_class] = kind
        return schema

    return register_schema


def serialize_task(task: Task) -> dict[str, Any]:
    """Return the fields of the task's schema, and its `"kind"`."""
    kind = _kinds_by_task[type(task)]
    return {"kind": kind, **_schemas_by_kind[kind].from_task(task).model_dump()}


def deserialize_task(state: dict[str, Any]) -> Task:
    """Return the task that `serialize_task` stored."""
    fields = {name: value for name, value in state.items() if name != "kind"}
    return _schemas_by_kind[state["kind"]].model_validate(fields).to_task()
