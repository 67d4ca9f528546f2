"""A corrupt or recreated prepared directory never yields other points than those that were opened."""

import copy
import os
import pickle
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from fitting import RunAtStep, have_equal_weights, make_classifier

from cograph import InputError, Observations
from cograph.data import mapped, storage

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "prepared_v1"


def make_dataset(seed=0, num_observations=20, num_steps=5):
    values = np.random.default_rng(seed).normal(size=(num_observations, num_steps, 2))
    return Observations.from_dense(
        values, y=np.arange(num_observations) % 2, static=np.arange(num_observations)
    )


def recreate_directory(directory, data):
    shutil.rmtree(directory)
    data.save(directory)


def flip_bit(file, offset=-1, bit=0):
    """Flip one bit in place, as a failing disk or another program would."""
    status = file.stat()
    with file.open("r+b") as stream:
        stream.seek(offset % status.st_size)
        byte = stream.read(1)[0]
        stream.seek(-1, os.SEEK_CUR)
        stream.write(bytes([byte ^ 1 << bit]))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))  # mtime has a coarse resolution


@pytest.fixture
def directory(tmp_path):
    make_dataset().save(tmp_path / "set")
    return tmp_path / "set"


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def any_format_directory(request, directory):
    if request.param == 2:
        return directory
    return shutil.copytree(FORMAT_1_DIRECTORY, directory.with_name("format_1"))


@pytest.fixture
def lazy_directory(tmp_path, monkeypatch):
    """Four observations of one block each, whose checksums are verified only on access."""
    monkeypatch.setattr(storage, "MAX_EAGERLY_VERIFIED_POINTS", 0)
    make_dataset(num_observations=4, num_steps=mapped.BLOCK_POINTS // 2).save(tmp_path / "large")
    return tmp_path / "large"


def test_unpickling_succeeds_while_the_directory_is_unchanged(any_format_directory):
    data = Observations.open(any_format_directory)
    assert pickle.loads(pickle.dumps(data)).to_frame().equals(data.to_frame())


def test_pickling_and_unpickling_reject_a_recreated_directory(any_format_directory):
    data = Observations.open(any_format_directory)
    pickled = pickle.dumps(data)
    points = data.get_points()
    modified = Observations(points._replace(value=points.value + 1), data.ids, data.variates, y=data.y)
    recreate_directory(any_format_directory, modified)
    for operation in (lambda: pickle.loads(pickled), lambda: pickle.dumps(data)):
        with pytest.raises(InputError, match="recreated"):
            operation()


def test_unpickling_accepts_a_directory_recreated_with_identical_data(directory):
    pickled = pickle.dumps(Observations.open(directory))
    recreate_directory(directory, make_dataset())
    assert pickle.loads(pickled).to_frame().equals(make_dataset().to_frame())


def test_unpickling_rejects_a_removed_directory(any_format_directory):
    pickled = pickle.dumps(Observations.open(any_format_directory))
    shutil.rmtree(any_format_directory)
    with pytest.raises(InputError, match="moved or removed"):
        pickle.loads(pickled)


@pytest.mark.parametrize("name", ["time", "variate", "value"])
def test_modified_column_is_detected_by_unpickling_and_by_an_open_dataset(any_format_directory, name):
    data = Observations.open(any_format_directory)
    pickled = pickle.dumps(data)
    data.get_points()
    flip_bit(any_format_directory / f"{name}.npy")
    for operation in (lambda: pickle.loads(pickled), data.get_points, lambda: data[len(data) - 1]):
        with pytest.raises(InputError, match=r"damaged|changed"):
            operation()


def test_column_truncated_while_mapped_raises_instead_of_crashing(lazy_directory):
    data = Observations.open(lazy_directory)
    data.get_points()
    os.truncate(lazy_directory / "value.npy", 128)
    with pytest.raises(InputError, match="changed while it was in use"):
        data.get_points()


def test_open_dataset_keeps_its_points_when_the_directory_is_replaced(directory):
    data = Observations.open(directory)
    recreate_directory(directory, make_dataset(seed=1))
    assert copy.deepcopy(data).to_frame().equals(make_dataset().to_frame())


def test_flipped_bit_is_detected_in_every_file(directory):
    rng = np.random.default_rng(0)
    expected = make_dataset().to_frame()
    error_count = 0
    for file in sorted(directory.iterdir()):
        for offset in [*rng.integers(128, size=15), *rng.integers(file.stat().st_size, size=15)]:
            bit = rng.integers(8)
            flip_bit(file, offset, bit)
            try:
                # Only the padding of a `.npy` header may change without an error.
                assert Observations.open(directory).to_frame().equals(expected)
                assert file.stem in storage.POINT_COLUMNS
                assert offset < 128
            except InputError:
                error_count += 1
            flip_bit(file, offset, bit)
    assert error_count > 200


def test_blocks_are_verified_on_first_access_only(lazy_directory, monkeypatch):
    checksum_spy = Mock(wraps=mapped.compute_block_checksum)
    monkeypatch.setattr(mapped, "compute_block_checksum", checksum_spy)
    data = pickle.loads(pickle.dumps(Observations.open(lazy_directory)))
    assert checksum_spy.call_count == 0
    data.get_points([2])
    data[2]
    data.collate([2])
    assert checksum_spy.call_count == len(storage.POINT_COLUMNS)


COLUMN_ACCESSORS = {
    "a slice": lambda column: column[-5:],
    "a reversed slice": lambda column: column[:-5:-1],
    "an index": lambda column: column[-1],
    "an index array": lambda column: column[[0, len(column) - 1]],
    "a mask": lambda column: column[np.ones(len(column), bool)],
    "a function": np.isfinite,
    "a method": lambda column: column.max(),
    "arithmetic": lambda column: column + 1,
}


@pytest.mark.parametrize("access_column", COLUMN_ACCESSORS.values(), ids=COLUMN_ACCESSORS)
def test_every_kind_of_column_access_verifies_checksums(lazy_directory, access_column):
    original_values = np.load(lazy_directory / "value.npy")
    np.testing.assert_array_equal(
        access_column(Observations.open(lazy_directory).storage.value), access_column(original_values)
    )
    flip_bit(lazy_directory / "value.npy")
    data = Observations.open(lazy_directory)
    np.testing.assert_array_equal(data.get_points([0]).value, original_values[: mapped.BLOCK_POINTS])
    with pytest.raises(InputError, match=r"checksum of value\.npy"):
        access_column(data.storage.value)


def test_fit_raises_when_a_column_is_overwritten(directory):
    def overwrite_values(module):
        np.save(directory / "value.npy", make_dataset(seed=1).storage.value)

    with pytest.raises(InputError, match="damaged"):
        make_classifier(RunAtStep(0, None, overwrite_values)).fit(Observations.open(directory))


def test_fit_keeps_its_points_when_the_directory_is_replaced(directory):
    replace_callback = RunAtStep(0, None, lambda module: recreate_directory(directory, make_dataset(seed=1)))
    actual = make_classifier(replace_callback).fit(Observations.open(directory))
    expected = make_classifier().fit(make_dataset())
    assert have_equal_weights(actual, expected)


@pytest.mark.slow
def test_workers_are_not_started_on_a_recreated_directory(directory):
    data = Observations.open(directory)
    recreate_directory(directory, make_dataset(seed=1))
    with pytest.raises(InputError, match="recreated"):
        make_classifier(devices=2).fit(data)
