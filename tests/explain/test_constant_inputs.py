"""Inputs that were constant in training explain nothing, unlike events."""

import numpy as np
import pandas as pd
import pytest
from fitting import make_regressor

import cograph

CONSTANTS = {"pressure": 518.67, "zero": 0.0, "one": 1.0, "mode": "auto"}


@pytest.mark.parametrize("is_long", [False, True], ids=["wide", "long"])
def test_constant_inputs_contribute_zero(is_long):
    rng = np.random.default_rng(0)
    ids = np.arange(30)
    events = pd.DataFrame({"id": ids.repeat(6), "time": np.tile(np.arange(6), 30)})
    events = events.assign(
        load=rng.normal(size=180), alarm=rng.choice([1, np.nan], 180, p=[0.2, 0.8]), **CONSTANTS
    )
    if is_long:
        events = events.melt(["id", "time"], var_name="variate").dropna().astype({"value": str})
    static = pd.DataFrame({"id": ids, "site": "north", "altitude": 12.0})
    data = cograph.read(events, static=static)
    model = make_regressor(max_epochs=1).fit(data, rng.normal(size=30))
    table = model.explain(data[:3])
    largest = table["contribution"].abs().groupby(table["variate"]).max()
    assert largest[[*CONSTANTS, "site", "altitude"]].tolist() == [0] * 6
    assert (largest[["load", "alarm"]] > 0).all()
    by_id = table.groupby("id")
    np.testing.assert_allclose(
        by_id["contribution"].sum() + by_id["baseline"].first(), model.predict(data[:3]), atol=1e-4
    )
