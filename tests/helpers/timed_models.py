"""Small models of labels that have times, fitted once for all tests."""

import warnings
from functools import cache

import numpy as np
from fitting import make_classifier, make_regressor
from timed_data import copy_observations, make_activities, make_stays

PARAMETERS = {"max_epochs": 8, "learning_rate": 0.01}
PHASE_NAMES = np.array(["_early", "$\\broken{$", "<b>late</b>"])  # special to Matplotlib, TeX and HTML
PHASE_HOURS = 8


@cache
def get_timed_model(task):
    """Return a fitted model and labelled test data. Tests must not modify either."""
    if task == "bouts":
        return make_classifier(**PARAMETERS).fit(make_activities()), make_activities(2, seed=1)
    datasets = [make_stays(), make_stays(6, seed=1)]
    if task == "risk":
        model = make_classifier(**PARAMETERS, sensitivity=0.9)
    elif task == "amount":
        model = make_regressor()
        datasets = [copy_observations(data, y=data.y + 0.5) for data in datasets]
    elif task == "phases":
        model = make_classifier(**PARAMETERS)
        datasets = [copy_observations(data, y=_get_phase_labels(data)) for data in datasets]
    else:
        model = make_classifier()
    training_data, test_data = datasets
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One input alone")  # the label is a function of one input
        warnings.filterwarnings("ignore", "The threshold for .* rests on fewer")  # of three validation stays
        return model.fit(training_data), test_data


def _get_phase_labels(data):
    return PHASE_NAMES[data.query_times.time.astype(int) // PHASE_HOURS]
