"""The check of new data on real test sets."""

import numpy as np
import pytest

from benchmarks.false_alarms import count_outcomes, generate_splits
from cograph.preprocessing import Preprocessor


@pytest.mark.slow
def test_real_test_sets_give_no_false_alarm_as_a_set_or_by_observation(real_data):
    for name, training_data, test_data in generate_splits(real_data):
        actual = count_outcomes(Preprocessor.fit(training_data, "rank"), test_data, np.arange(len(test_data)))
        assert actual == {"whole": {"passed": 1}, "alone": {"passed": len(test_data)}}, name
