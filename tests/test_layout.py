"""The conventions for the names of modules."""

import pkgutil
from importlib import import_module
from pathlib import Path

import pytest

import cograph

ROOT = Path(cograph.__file__).parent
PACKAGES = [".".join(path.relative_to(ROOT.parent).parts[:-1]) for path in sorted(ROOT.rglob("__init__.py"))]


@pytest.mark.parametrize("name", PACKAGES)
def test_no_module_is_hidden_by_an_underscore_or_by_an_export(name):
    package = import_module(name)
    modules = {module.name for module in pkgutil.iter_modules(package.__path__)} - {"__main__"}
    assert not [module for module in modules if module.startswith("_")]
    for module in modules & vars(package).keys():
        assert vars(package)[module] is import_module(f"{name}.{module}")
