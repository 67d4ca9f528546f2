"""A seeded simulator of a cohort with repeated measurements and censored event times."""

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.errors import InputError
from cograph.io import read

STUDY_YEARS = 8.0
VISITS_PER_YEAR = 1.5
BASE_HAZARD = 0.08  # per year, at the marker 0 and the age 60
TIME_STEP = 0.01


def simulate_survival(num_subjects: int = 400, *, competing: bool = False, seed: int = 0) -> Observations:
    """Simulate patients whose hazard of death follows a marker that is measured with noise at random visits.

    Each patient's marker changes linearly. The log hazard is the true marker plus 0.04 for each year of the
    static `age`. The variate `control` has no effect. Follow-up is censored after 2 to 8 years.

    Args:
        num_subjects: The number of patients.
        competing: Whether a transplant, which is likelier for the young, may precede death.
        seed: The random seed. The same seed gives the same data.

    Returns:
        A data set as `cograph.read` gives it with `target="event"` and `event_time="years"`. The events are 0
        and 1, or with `competing`, `"censored"`, `"death"` and `"transplant"`.

    Raises:
        InputError: If `num_subjects` is below 1.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate_survival(100)
        >>> data.variates, data.y.shape
        (['control', 'marker'], (100, 2))
    """
    if num_subjects < 1:
        raise InputError(f"num_subjects must be at least 1; got {num_subjects}.")
    rng = np.random.default_rng(seed)
    ids = np.arange(num_subjects)
    age = rng.normal(60, 10, num_subjects).round()
    level = rng.normal(0, 0.9, num_subjects)
    slope = rng.normal(0.1, 0.2, num_subjects)
    grid = np.arange(0, STUDY_YEARS, TIME_STEP)
    hazard = BASE_HAZARD * np.exp((level + 0.04 * (age - 60))[:, None] + slope[:, None] * grid)
    is_alive = hazard.cumsum(axis=1) * TIME_STEP < rng.exponential(size=(num_subjects, 1))
    death_time = (is_alive.sum(axis=1) + rng.random(num_subjects)) * TIME_STEP
    transplant_time = (
        rng.exponential(25 * np.exp(0.08 * (age - 60))) if competing else np.full(num_subjects, np.inf)
    )
    times = np.stack([rng.uniform(2, STUDY_YEARS, num_subjects), death_time, transplant_time])
    end = times.min(axis=0)
    cause = times.argmin(axis=0)

    visit_ids = ids.repeat(rng.poisson(VISITS_PER_YEAR * end))
    visit_time = np.append(np.zeros(num_subjects), rng.random(len(visit_ids)) * end[visit_ids])
    visit_ids = np.append(ids, visit_ids)
    marker = level[visit_ids] + slope[visit_ids] * visit_time + rng.normal(0, 0.3, len(visit_ids))
    events = pd.DataFrame(
        {"id": visit_ids, "time": visit_time, "marker": marker, "control": rng.normal(size=len(marker))}
    )
    event = np.array(["censored", "death", "transplant"])[cause] if competing else cause
    labels = {"id": ids, "event": event, "years": end}
    return read(events, labels, "event", {"id": ids, "age": age}, event_time="years")
