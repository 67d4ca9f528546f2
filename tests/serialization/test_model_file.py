"""Saving and loading: modified networks, and files that are damaged, foreign or inconsistent."""

import copy
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import cograph
from cograph import InputError
from cograph.serialization.model_file import MODEL_FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"
HEADER_LENGTH_BYTES = 8
INCONSISTENT_MESSAGE = "weights and settings are inconsistent"

OVERSIZED_SETTINGS = [
    {"hidden_channels": 20_000},
    {"hidden_channels": 2**62},
    {"num_layers": 10**9},
    {"measurement_layers": 10**10},
    {"variate_channels": 10**8},
    {"time_channels": 10**9},
]
OVERSIZED_CASES = [
    (name, settings)
    for name in ("classifier", "classifier_paper", "forecaster")
    for settings in OVERSIZED_SETTINGS
]
OVERSIZED_CASES += [("classifier", {"networks": 10**9}), ("regressor", {"num_ensemble_heads": 10**6})]


class AllocationGuard(TorchDispatchMode):
    """Fails the test before a large tensor is filled, or after very many operations."""

    MAX_OPERATIONS = 20_000
    MAX_ELEMENTS = 4_000_000
    operation_count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.operation_count += 1
        is_large = torch.is_tensor(result) and not result.is_meta and result.numel() > self.MAX_ELEMENTS
        if is_large or self.operation_count > self.MAX_OPERATIONS:
            pytest.fail(f"Operation {self.operation_count} exceeded the allocation limit.")
        return result


class UnpickleDetector:
    """Creates the file at `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def path(small_model, tmp_path):
    small_model.save(tmp_path / "model.cograph")
    return tmp_path / "model.cograph"


def get_header_end(content):
    return HEADER_LENGTH_BYTES + int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")


def parse_file(content):
    """Return the parsed header and the tensor bytes, or None if the header is not valid."""
    header_end = get_header_end(content)
    try:
        header = json.loads(content[HEADER_LENGTH_BYTES:header_end])
        header["__metadata__"]["cograph"] = json.loads(header["__metadata__"]["cograph"])
    except (ValueError, KeyError):
        return None
    return header, bytes(content[header_end:])


def resize_weight(network):
    weight = next(network.parameters())
    weight.data = torch.cat([weight.data, weight.data])


def replace_module(network):
    name, _ = next(network.named_children())
    setattr(network, name, torch.nn.Identity())


def add_module(network):
    network.add_module("extra", torch.nn.ReLU())


@pytest.mark.parametrize("modify_network", [resize_weight, replace_module, add_module])
def test_network_with_modified_structure_is_not_saved(small_model, tmp_path, modify_network):
    model = copy.deepcopy(small_model)
    modify_network(model.network_)
    with pytest.raises(InputError, match="changed by hand"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_modified_weights_are_saved(small, small_model, tmp_path):
    model = copy.deepcopy(small_model)
    for weight in model.network_.parameters():
        weight.data *= 0.5
    model.save(tmp_path / "model")
    actual = cograph.load(tmp_path / "model").predict_proba(small)
    assert np.array_equal(actual, model.predict_proba(small))
    assert not np.allclose(actual, small_model.predict_proba(small))


def test_truncated_file_is_reported_as_truncated(path):
    content = path.read_bytes()
    for length in (0, 12, 500, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            cograph.load(path)


def test_flipped_bit_raises_an_error_at_any_offset(path):
    content = path.read_bytes()
    original = parse_file(content)
    header_end = get_header_end(content)
    rng = np.random.default_rng(0)
    header_offsets = rng.integers(HEADER_LENGTH_BYTES, header_end - 8, 150)  # up to 7 bytes are padding
    tensor_offsets = rng.integers(header_end, len(content), 20)
    rejected_count = 0
    for offset in [*range(HEADER_LENGTH_BYTES), *header_offsets, *tensor_offsets]:
        damaged = bytearray(content)
        damaged[offset] ^= 1 << rng.integers(8)
        if parse_file(damaged) == original:  # another spelling of the same number, such as 1E5 for 1e5
            continue
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"damaged|not a cograph model file|newer cograph"):
            cograph.load(path)
        rejected_count += 1
    assert rejected_count > 160


@pytest.mark.parametrize(
    "content",
    [b"id,time,variate,value\n1,0,a,2\n", b"hello", safetensors.torch.save({"weight": torch.ones(2)})],
    ids=["table", "word", "safetensors"],
)
def test_foreign_file_is_reported_as_not_a_model_file(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a cograph model file"):
        cograph.load(path)


def test_newer_format_is_reported_as_newer(path):
    newer_format = replace(MODEL_FORMAT, version=MODEL_FORMAT.version + 1)
    newer_format.write(path, {"kind": "unknown"}, {})
    with pytest.raises(InputError, match="newer cograph"):
        cograph.load(path)


def test_missing_weight_raises_an_error(path):
    contents = MODEL_FORMAT.read(path)
    contents.tensors.popitem()
    MODEL_FORMAT.write(path, contents.state, contents.tensors)
    with pytest.raises(InputError, match=INCONSISTENT_MESSAGE):
        cograph.load(path)


@pytest.mark.parametrize(("name", "settings"), OVERSIZED_CASES, ids=str)
def test_recipe_that_exceeds_the_weights_is_rejected_before_allocation(name, settings, tmp_path):
    path = tmp_path / "model"
    cograph.load(FIXTURES / f"{name}.cograph").save(path)
    contents = MODEL_FORMAT.read(path)
    assert settings.keys() <= contents.state["recipe"].keys()
    contents.state["recipe"] |= settings
    MODEL_FORMAT.write(path, contents.state, contents.tensors)
    with AllocationGuard(), pytest.raises(InputError, match=INCONSISTENT_MESSAGE):
        cograph.load(path)


@pytest.mark.parametrize("dump", [pickle.dump, torch.save])
def test_model_files_and_checkpoints_are_never_unpickled(small, tmp_path, dump):
    path = tmp_path / "pickled"
    with path.open("wb") as file:
        dump(UnpickleDetector(tmp_path / "unpickled"), file)
    with pytest.raises(InputError, match="not a cograph model file"):
        cograph.load(path)
    with pytest.raises(InputError, match="not a cograph checkpoint"):
        cograph.CoFormerClassifier(checkpoint=path).fit(small)
    assert not (tmp_path / "unpickled").exists()
