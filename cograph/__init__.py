"""Learn from irregularly sampled multivariate time series, with no grid and no imputation."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cograph.version import __version__ as __version__

if TYPE_CHECKING:
    from cograph import datasets, explain, loader, nn, ops, report, transforms
    from cograph.cross_validation import cross_validate
    from cograph.data import Observations, to_graph
    from cograph.errors import InputError
    from cograph.estimators import (
        CoFormerClassifier,
        CoFormerForecaster,
        CoFormerImputer,
        CoFormerRegressor,
        CoFormerSurvival,
        GroupFolds,
        load,
    )
    from cograph.io import read, regular_queries
    from cograph.training.standalone import build_network

# Importing PyG emits this warning, and cograph does not use TorchScript.
warnings.filterwarnings("ignore", "`torch.jit.script` is", FutureWarning)

__all__ = [
    "CoFormerClassifier",
    "CoFormerForecaster",
    "CoFormerImputer",
    "CoFormerRegressor",
    "CoFormerSurvival",
    "GroupFolds",
    "InputError",
    "Observations",
    "build_network",
    "cross_validate",
    "datasets",
    "explain",
    "load",
    "loader",
    "nn",
    "ops",
    "read",
    "regular_queries",
    "report",
    "to_graph",
    "transforms",
]

_MODULE_BY_NAME = {
    "CoFormerClassifier": "estimators",
    "CoFormerForecaster": "estimators",
    "CoFormerImputer": "estimators",
    "CoFormerRegressor": "estimators",
    "CoFormerSurvival": "estimators",
    "GroupFolds": "estimators",
    "InputError": "errors",
    "Observations": "data",
    "build_network": "training.standalone",
    "cross_validate": "cross_validation",
    "load": "estimators",
    "read": "io",
    "regular_queries": "io",
    "to_graph": "data",
}


def __getattr__(name: str) -> Any:
    # Names are imported on first use, because importing torch takes seconds and `cograph --help` needs none.
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"cograph.{_MODULE_BY_NAME[name]}"), name)
    if name in __all__ or name in _MODULE_BY_NAME.values():
        return import_module(f"cograph.{name}")
    raise AttributeError(f"module 'cograph' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
