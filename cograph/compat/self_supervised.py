"""Migration of the forecasters and imputers of formats 1 to 3 to the stored task schemas.

It works on plain JSON and spells out every constant and default, because the runtime's may change.
"""

import math
from typing import Any

from cograph.compat.anomalies import migrate_anomaly_calibrator

State = dict[str, Any]

VARIATE_TYPE_NAMES = ("continuous", "categorical", "event")  # by their code in format 3


def migrate_task(state: State) -> State:
    """Return the stored task, with its `"kind"`, from the `state` of a forecaster's or imputer's file."""
    if state["kind"] == "imputer":
        return _migrate_imputer(state)
    if "windows" in state:
        return _migrate_legacy_forecaster(state)
    return _migrate_forecaster(state)


def _migrate_legacy_forecaster(state: State) -> State:
    """Migrate a forecaster that was trained, or began training, in format 1 or 2."""
    windows = state["windows"]
    categories = state["preprocessor"].get("states") or [None] * len(state["calibration"])
    return {
        "kind": "legacy forecaster",
        "horizon": windows["horizon"],
        "lookback": windows["lookback"],
        "max_points_per_variate": windows["most"],
        "change_scales": windows["step"],
        "loss_weights": windows["frequency"],
        "is_categorical": [category is not None for category in categories],
        "calibration": state["calibration"],
    }


def _migrate_forecaster(state: State) -> State:
    volatility = state["moves"]
    return {
        "kind": "forecaster",
        **_migrate_shared_fields(state),
        "horizon": state["horizon"],
        "horizon_months": 0,
        "frequencies": [None] * len(state["kinds"]),
        "max_lead_time": state["reach"],
        "max_queries_per_variate": state["variate_queries"],
        "queries_per_origin": state["origin_queries"],
        "covariate_time_deltas": state["known_gaps"],
        "volatility": {
            "lag": volatility["lag"],
            "window": volatility["back"],
            "mean_changes": volatility["usual"],
        },
        # The first files of format 3 predate adaptive prediction intervals.
        "coverage_horizon_count": state.get("checked_horizons", 0),
        "combination": None,
    }


def _migrate_imputer(state: State) -> State:
    return {
        "kind": "imputer",
        **_migrate_shared_fields(state),
        "anomaly_calibrator": migrate_anomaly_calibrator(state["surprise"]),
        "reference_variates": None,
    }


def _migrate_shared_fields(state: State) -> State:
    calendar = state["calendar"]
    return {
        "spec": {
            "types": [VARIATE_TYPE_NAMES[code] for code in state["kinds"]],
            "target_mask": state["wanted"],
            "base_rates": state["base"],
            "support": _make_unbounded_support(len(state["kinds"])),
        },
        "window_size": state["window"],
        "seasonal_periods": state["cycles"],
        "lag_extractor": _migrate_lag_extractor(state["reader"]),
        "calendar": {"use_time_of_day": calendar["hours"], "use_day_of_week": calendar["weekdays"]},
        "residual_scales": state["units"],
        "loss_weights": state["emphasis"],
        # The first imputers of format 3 did not record these. The ids are dropped.
        "training_signatures": [
            {"times": [end_time], "digests": []} for end_time in dict(state.get("trained_until", [])).values()
        ],
        "calibration": state["calibration"],
    }


def _make_unbounded_support(num_variates: int) -> State:
    """Return the support of these formats, in which every variate takes any real value."""
    return {
        "lower": [-math.inf] * num_variates,
        "upper": [math.inf] * num_variates,
        "is_declared": [False] * num_variates,
        "is_integer": [False] * num_variates,
        "direction": [0] * num_variates,
        "is_circular": [False] * num_variates,
    }


def _migrate_lag_extractor(reader: State) -> State:
    profile = reader.get("profile")
    if profile is not None:
        profile = {
            "phase": profile["phase"],
            "medians": profile["medians"],
            "mean_deviations": profile["noise"],
        }
    return {
        "bidirectional": reader["sides"] == 2,
        "lookback": reader["lookback"],
        "block_edges": reader["edges"],
        "seasonal_lags": [
            {"offset": offset, "period": period, "block_size": block_size}
            for offset, period, block_size in reader["turns"]
        ],
        "future_covariates": reader["known"],
        "profile": profile,
    }
