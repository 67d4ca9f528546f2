"""Recordings whose labels follow a protocol, or depend on elapsed time."""

import numpy as np
import pandas as pd

from benchmarks.position import make_protocol_table


def make_noise_table(subject_count, length=60, seed=0):
    """Return recordings of independent standard normal `x` and `z`, with no labels."""
    return make_protocol_table(subject_count, [0], length, seed).drop(columns="y")


def make_wear_table(engine_count, seed=0):
    """Return runs to failure, where `y` is the number of cycles left and `x` rises towards the failure."""
    rng = np.random.default_rng(seed)
    tables = []
    for engine in range(engine_count):
        cycles_left = np.arange(rng.integers(90, 130))[::-1]
        x = 6 * np.exp(-cycles_left / 40) + rng.normal(size=len(cycles_left))
        tables.append(pd.DataFrame({"id": engine, "time": np.arange(len(x)), "x": x, "y": cycles_left}))
    return pd.concat(tables, ignore_index=True)
