"""The migration of an imputer's anomaly calibration from format 3."""

from typing import Any


def migrate_anomaly_calibrator(state: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `StoredAnomalyCalibrator` for the `"surprise"` entry of a format 3 file.

    Format 3 has one calibration for all variates, and no references for the detection of long faults.
    """
    return {
        "run_surprisal": state["runs"],
        "pooled_tails": {"quantiles": state["tails"], "max_surprisal": state["depth"]},
        "variate_tails": [],
        "fault_references": [],
    }
