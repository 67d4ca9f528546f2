"""The base class and the field types of the configuration."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict, ValidationError, WrapValidator

from cograph.errors import InputError


def _convert_numpy_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _convert_flag(value: Any) -> Any:
    is_flag = isinstance(value, int | np.integer | np.bool_) and value in (0, 1)
    return bool(value) if is_flag else value


def _validate_number(value: Any, validate: Callable[[Any], float]) -> float:
    """Validate `value` as a float, but keep an int, whose JSON text is part of a checkpoint's fingerprint."""
    value = _convert_numpy_scalar(value)
    validate(value)
    return value


Flag = Annotated[bool, Strict(), BeforeValidator(_convert_flag)]
NonNegativeInt = Annotated[int, Field(strict=True, ge=0), BeforeValidator(_convert_numpy_scalar)]
PositiveInt = Annotated[int, Field(strict=True, ge=1), BeforeValidator(_convert_numpy_scalar)]
NonNegativeFloat = Annotated[float, Field(strict=True, ge=0), WrapValidator(_validate_number)]
PositiveFloat = Annotated[float, Field(strict=True, gt=0), WrapValidator(_validate_number)]
Fraction = Annotated[float, Field(strict=True, ge=0, le=1), WrapValidator(_validate_number)]


class Config(BaseModel):
    """An immutable group of settings. An invalid value raises `InputError`, which names the setting."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(_describe_error(error)) from None


def _describe_error(error: ValidationError) -> str:
    details = error.errors()[0]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, InputError):  # from a validator or a nested section
        return str(cause)
    name = details["loc"][0]
    if details["type"] == "extra_forbidden":
        return f"{error.title} has no setting {name!r}."
    requirement = details["msg"].replace("Input should", "must")
    return f"{name} {requirement}; got {details['input']!r}."
