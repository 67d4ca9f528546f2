"""Memoisation for the duration of one forward pass.

All layers and ensemble members share the values that depend only on the graph. The cache is discarded when
the pass ends, so it cannot become stale when the graph changes.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

import torch

_forward_cache: ContextVar[dict[Any, Any] | None] = ContextVar("cograph forward cache", default=None)


def with_forward_cache[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Open a cache for the duration of each call to `function`. Nested calls share the outermost cache."""

    @wraps(function)
    def wrapper(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        if torch.compiler.is_dynamo_compiling() or _forward_cache.get() is not None:
            return function(*args, **kwargs)
        token = _forward_cache.set({})
        try:
            return function(*args, **kwargs)
        finally:
            _forward_cache.reset(token)

    return wrapper


def cache_per_forward[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Cache the results of `function` while a forward cache is open.

    Integer arguments are compared by value and all others by identity. Calls with keyword arguments are not
    cached. Results are shared, so callers must not modify them in place.
    """

    @wraps(function)
    def wrapper(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        if torch.compiler.is_dynamo_compiling() or kwargs:
            return function(*args, **kwargs)
        cache = _forward_cache.get()
        if cache is None:
            return function(*args, **kwargs)
        key = (function, *(arg if isinstance(arg, int) else id(arg) for arg in args))
        if key not in cache:
            # Keeping the arguments alive prevents their ids from being reused.
            cache[key] = (function(*args, **kwargs), args)
        result, _ = cache[key]
        return result

    return wrapper
