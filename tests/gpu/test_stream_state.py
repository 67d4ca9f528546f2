"""Streams that carry a network's state on a GPU."""

import copy

import numpy as np
import pandas as pd
import pytest
from stream_cases import CAUSAL_KINDS, get_stream_model, make_events, make_static

from cograph.streaming import retention

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("kind", CAUSAL_KINDS)
def test_stream_matches_the_cpu_and_continues_its_state(kind, device, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "LATE_POINT_COUNT", 6)
    cpu_model = copy.copy(get_stream_model(kind)).set_params(check_units=False)
    gpu_model = copy.copy(cpu_model).set_params(device=device.type)
    events = make_events(2, 60, seed=1)
    cpu_stream = cpu_model.open_stream()
    gpu_stream = gpu_model.open_stream()
    for index, rows in enumerate(np.array_split(np.arange(len(events)), 20)):
        if index == 12:
            cpu_stream.save(tmp_path / "state")
            gpu_stream = gpu_model.open_stream(tmp_path / "state")
        expected = cpu_stream.update(events.iloc[rows], make_static(2))
        actual = gpu_stream.update(events.iloc[rows], make_static(2))
        assert expected["status"].eq("ok").all()
        pd.testing.assert_frame_equal(actual, expected, atol=1e-3, rtol=1e-3)
