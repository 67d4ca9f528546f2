"""Tiny estimators, and callbacks that interrupt their fits."""

import multiprocessing
import os

import torch
from lightning.pytorch import Callback

from cograph import CoFormerClassifier, CoFormerRegressor
from cograph.estimators import PRESETS

EARLY_STOPPING_PRESET = PRESETS["default"].replace(early_stopping=True, folds=0)
TINY_PARAMETERS = {
    "hidden_channels": 8,
    "heads": 2,
    "num_layers": 1,
    "max_epochs": 2,
    "batch_size": 16,
    "networks": 1,
    "verbose": False,
    "device": "cpu",
}


def make_classifier(*callbacks, **parameters):
    """Return a tiny, unfitted classifier with the given Lightning callbacks."""
    options = {"trainer_options": {"callbacks": list(callbacks)}} if callbacks else {}
    return CoFormerClassifier(**TINY_PARAMETERS | options | parameters)


def make_regressor(**parameters):
    """Return a tiny, unfitted regressor."""
    return CoFormerRegressor(**TINY_PARAMETERS | parameters)


def have_equal_weights(first, second):
    """Return whether two fitted estimators have bit-identical networks."""
    first_weights = first.network_.state_dict()
    second_weights = second.network_.state_dict()
    if first_weights.keys() != second_weights.keys():
        return False
    return all(torch.equal(weight, second_weights[name]) for name, weight in first_weights.items())


class RunAtStep(Callback):
    """Calls `action(module)` after a step or, with `step=None`, after the epoch's checkpoint is written."""

    def __init__(self, epoch, step, action):
        self.epoch = epoch
        self.step = step
        self.action = action

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if trainer.current_epoch == self.epoch and batch_idx == self.step:
            self.action(module)

    def on_train_epoch_end(self, trainer, module):
        if trainer.current_epoch == self.epoch and self.step is None:
            self.action(module)


def make_signal_sender(*signals):
    """Return a callback action that sends `signals` to this process."""

    def send_signals(module):
        for signal_number in signals:
            os.kill(os.getpid(), signal_number)

    return send_signals


class SimulatedCrash(Exception):
    """A failure that a test injects into a fit."""


def raise_crash(module):
    """Fail the fit, as a callback action."""
    raise SimulatedCrash


def run_in_fork(work, timeout=60):
    """Return the exit code of `work()` in a forked process, or None after `timeout` seconds."""
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(timeout)
    exit_code = process.exitcode
    process.kill()
    process.join()
    return exit_code
