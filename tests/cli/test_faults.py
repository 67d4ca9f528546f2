"""Error messages, warnings, exit statuses and interrupts."""

import errno
import os
from pathlib import Path

import pytest
from command_line import prints_warning
from planted import OBSERVATION_COUNT, get_fitted_model, get_tables

import cograph

FIT = "fit events.csv --labels labels.csv --target sick --max-epochs 2"


def snapshot_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def disabled_reader(monkeypatch):
    get_fitted_model("multiclass")  # fills the cache, which needs `read`
    monkeypatch.setattr("cograph.io.read", lambda *args, **kwargs: pytest.fail("the tables were read"))


@pytest.fixture
def stub_fit(monkeypatch):
    """A function that replaces the classifier's `fit` with a stub.

    The stub writes a checkpoint, copies the cached model's fitted attributes if `is_trained`, and raises any
    `exception`.
    """

    def install_stub(is_trained=True, exception=None):
        model, _ = get_fitted_model("multiclass")
        fitted_attributes = {name: value for name, value in vars(model).items() if name.endswith("_")}

        def fit(self, data):
            Path(self.checkpoint).write_text("epoch 1")
            if is_trained:
                vars(self).update(fitted_attributes)
            if exception:
                raise exception

        monkeypatch.setattr(cograph.CoFormerClassifier, "fit", fit)

    return install_stub


@pytest.mark.usefixtures("disabled_reader")
@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        (f"{FIT} --out missing/model", "there is no directory"),
        (f"{FIT} --out events.csv/model", "Cannot write"),
        (f"{FIT} --out .", "is a directory"),
        (f"{FIT} --out labels.csv", "it is the input labels.csv"),
        (f"{FIT} --out new --preset huge", "no preset 'huge'"),
        (f"{FIT} --out new --hidden-channels 10 --heads 3", "multiple of heads"),
        (f"{FIT} --out new --search magic", "search must be"),
        (f"{FIT} --out new --device abacus", "device must be"),
        (f"{FIT} --out new --precision 7", "precision must be"),
        (f"{FIT} --out new --horizon 3", "takes no --labels"),
        (f"{FIT} --out new --sensitivity 80", "a fraction above 0"),
        (f"{FIT} --out new --sensitivity 0.8 --alert-rate 0.1", "only one of"),
        (f"{FIT} --out new --task regression --alert-precision 0.5", "--alert-precision is for binary"),
        (f"{FIT} --out new --window soon", "got 'soon'"),
        ("fit events.csv --out new --horizon 3 --sensitivity 0.8", "predicts values"),
        ("threshold model events.csv --sensitivity 0.8", "has 3 classes"),
        ("threshold model --sensitivity 0.8 --out model", "it is the input model"),
        ("threshold model --out new", "--out requires --sensitivity"),
        ("fit events.csv --out new --horizon soon", "got 'soon'"),
        ("predict model events.csv --out model", "it is the input model"),
        ("predict model events.csv --out symlink", "it is the input events.csv"),
        ("predict model events.csv --out hardlink", "it is the input events.csv"),
        ("predict model stays --out stays/a.csv", "in the input directory"),
        ("predict model stays --out hardlink", "in the input directory"),
        ("predict model events.csv --quantiles 10,90", "between 0 and 1"),
        ("predict model events.csv --quantiles 0.5", "for a regressor, a forecaster"),
        ("predict model events.csv --segments", "trained on intervals"),
        ("explain model events.csv --every 1 --queries labels.csv", "Remove --every"),
        ("predict labels.csv events.csv", "not a cograph model"),
        ("evaluate model events.csv --out same --report ./same", "Two outputs"),
        ("explain model events.csv --id T1 --out explanation.txt", "'.png'"),
        ("prepare events.csv --out stays", "already exists"),
        ("prepare stays --out stays/prepared", "in the input directory"),
        ("dataset p12 --out events.csv", "is a file"),
    ],
)
def test_invalid_options_are_rejected_before_tables_are_read(
    run_command, save_model, working_directory, command_line, message
):
    save_model("multiclass")
    Path("stays").mkdir()
    Path("symlink").symlink_to("events.csv")
    Path("hardlink").hardlink_to("events.csv")
    Path("stays/a.csv").hardlink_to("events.csv")
    initial_files = snapshot_files(working_directory)
    result = run_command(command_line, exit_status=1)
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert result.stdout == ""
    assert snapshot_files(working_directory) == initial_files


@pytest.mark.parametrize(
    ("command_line", "exit_status", "message"),
    [
        ("predict model absent.csv", 2, "'absent.csv' does not exist"),
        (f"{FIT} --out new --k 0", 2, "--k"),
        ("fit events.csv --out new", 1, "nothing to predict"),
        ("fit events.csv --target sick --out new", 1, "No table has the target 'sick'"),
        ("predict model events.csv", 1, "--static"),
        ("evaluate model events.csv --static static.csv", 1, "--labels"),
        ("evaluate model events.csv --labels labels.csv --group bed", 1, "'bed'"),
        ("explain model events.csv --static static.csv --id T999", 1, "no observation 'T999'"),
    ],
)
def test_invalid_input_ends_with_one_error_line(run_command, save_model, command_line, exit_status, message):
    save_model("binary")
    result = run_command(command_line, exit_status)
    assert message in result.stderr.splitlines()[-1]
    assert result.stdout == ""


@prints_warning
def test_warning_is_printed_as_one_line(run_command, save_model):
    save_model("multiclass")
    get_tables().events.replace("heat", "cold").to_csv("events.csv", index=False)
    result = run_command("predict model events.csv")
    assert "\nWarning: Left out variates not seen in training: 'cold'.\n" in result.stderr


def test_time_unit_check_can_be_disabled(run_command, save_model):
    save_model("multiclass")
    get_tables().events.eval("time = 3600 * time").to_csv("events.csv", index=False)
    assert "--no-check-" in run_command("predict model events.csv", exit_status=1).stderr
    result = run_command("predict model events.csv --no-check-units")
    assert len(result.stdout.splitlines()) == 1 + OBSERVATION_COUNT


def test_full_disk_preserves_the_existing_model_and_the_checkpoint(run_command, stub_fit, monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stub_fit()
    Path("model").write_text("existing")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "disk is full" in run_command(f"{FIT} --out model", exit_status=1).stderr
    assert Path("model").read_text() == "existing"
    assert Path("model.resume").exists()


def test_interrupt_saves_the_best_weights_and_continuing_requires_resume(
    run_command, working_directory, stub_fit
):
    stub_fit(exception=KeyboardInterrupt)
    assert "best weights so far" in run_command(f"{FIT} --out model", exit_status=130).stderr
    expected_model, _ = get_fitted_model("multiclass")
    assert cograph.load("model").classes_.tolist() == expected_model.classes_.tolist()

    stub_fit()
    initial_files = snapshot_files(working_directory)
    result = run_command(f"{FIT} --out model", exit_status=1)
    assert "Add --resume to continue it, or remove that file" in result.stderr
    assert snapshot_files(working_directory) == initial_files
    run_command(f"{FIT} --out model --resume --quiet")
    assert not Path("model.resume").exists()


def test_interrupt_preserves_an_existing_model_and_writes_a_separate_file(run_command, stub_fit):
    stub_fit(exception=KeyboardInterrupt)
    Path("model").write_text("existing")
    assert "so far to model.unfinished" in run_command(f"{FIT} --out model", exit_status=130).stderr
    assert Path("model").read_text() == "existing"
    assert cograph.load("model.unfinished").kind == "classifier"

    stub_fit()
    run_command(f"{FIT} --out model --resume --quiet")
    assert cograph.load("model").kind == "classifier"
    assert not Path("model.unfinished").exists()


def test_interrupt_before_training_writes_no_model(run_command, stub_fit):
    stub_fit(is_trained=False, exception=KeyboardInterrupt)
    assert run_command(f"{FIT} --out model", exit_status=130).stderr.endswith("Interrupted.\n")
    assert not Path("model").exists()


def test_nonzero_rank_neither_writes_nor_prints(run_command, stub_fit, monkeypatch):
    stub_fit()  # the stub opens no connection
    environment = {"WORLD_SIZE": "2", "RANK": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert run_command(f"{FIT} --out model").output == ""
    assert not Path("model").exists()
    assert Path("model.resume").exists()
