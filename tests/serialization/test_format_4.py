"""The JSON keys of model files in format 4.

Released files have these keys. A change needs a new format version and a migration in `cograph.compat`.
"""

import pytest
from estimator_cases import KINDS, get_estimator_case

from cograph.config import PRESETS
from cograph.serialization import imputation
from cograph.serialization.model_file import MODEL_FORMAT
from cograph.serialization.self_supervised import (
    StoredFrequency,
    StoredProfile,
    StoredSeasonalLag,
    StoredSignature,
)


def make_keys(names="", **nested_keys):
    """Return the dotted paths of an object with the space-separated `names` and the nested objects."""
    nested_paths = {f"{parent}.{key}" for parent, keys in nested_keys.items() for key in keys}
    return {*names.split(), *nested_keys, *nested_paths}


SCALER = make_keys("center scale knots scores monotonic_tails")
PREPROCESSOR = make_keys(
    "variates states excluded_variates scaling num_observations observation_counts point_counts"
    " point_features",
    scaler=SCALER,
    time_scaler=make_keys(
        "time_kind time_scale spacing_quantiles max_duration resolution duration_quantiles"
    ),
    static_encoder=make_keys(
        """numeric_columns categories missing_indicator_columns rare_fractions missing_fractions
        non_missing_counts""",
        scaler=SCALER,
    ),
)
HISTORY = make_keys("train_loss validation_score best_epoch interrupted networks")
TRAINING_DIGEST = make_keys("variates row_keys row_folds window_keys max_key member_folds")
RECIPE = make_keys(
    """k radius intra_k causal scaling use_encoder hidden_channels heads num_layers variate_channels
    time_channels measurement_layers dropout context shape lag_layers intra inter time_encoding
    variate_encoding readout attention_pooling num_ensemble_heads readout_dropout bins linear extrapolate
    grid_channels grid_levels max_grid_size normalize_duration drop_points drop_variates drop_time crop jitter
    variate_offset_std splice sampling_strategy label_smoothing batch_size batch_points max_epochs
    max_training_points min_steps max_data_passes early_stopping learning_rate muon_learning_rate weight_decay
    one_cycle ema_window_fraction gradient_clip networks folds member_overrides task_overrides architecture"""
)
COMMON_PARAMETERS = make_keys(
    """preset max_epochs random_state hidden_channels heads num_layers networks k radius intra_k causal
    batch_size learning_rate"""
)
PARAMETERS = {
    "classifier": make_keys("window sensitivity alert_precision alert_rate positive"),
    "regressor": make_keys("window"),
    "survival": make_keys("window horizons censored"),
    "forecaster": make_keys("lookback bounds angles horizon variates known"),
    "imputer": make_keys("lookback bounds angles"),
}

CALIBRATION = make_keys("scale bias loss")
CURVE = make_keys("thresholds true_positives false_positives effective_positives")
SMOOTHER = make_keys("mean_durations step")
ORIGIN = make_keys("median_start max_start late_fraction")
SUPERVISED = make_keys("kind target_names", context=make_keys("policy"))
CLASSIFIER = SUPERVISED | make_keys(
    "classes thresholds curves positive_index smoother", calibration=CALIBRATION
)
BINARY = CLASSIFIER | make_keys(curves=CURVE)
REGRESSOR = make_keys(
    "target_shape num_variates",
    target_scaler=SCALER,
    extrapolation=make_keys("lower upper slopes is_rank"),
    conformal_quantiles=make_keys(
        "variates lower upper coefficients intercept levels scores score_std sample_size"
    ),
)
SURVIVAL = make_keys(
    """causes censored starts_at_zero has_study_time time_kind horizons edges num_variates typical_duration
    visit_times visit_count bounds coefficients log_baseline linear_weight network_weight""",
    context=make_keys("context_points", origin=ORIGIN),
)
SELF_SUPERVISED = make_keys(
    "kind window_size seasonal_periods residual_scales loss_weights training_signatures calibration",
    spec=make_keys(
        "types target_mask base_rates",
        support=make_keys("lower upper is_declared is_integer direction is_circular"),
    ),
    lag_extractor=make_keys("bidirectional lookback block_edges seasonal_lags future_covariates profile"),
    calendar=make_keys("use_time_of_day use_day_of_week"),
)
FORECASTER = make_keys(
    """horizon horizon_months frequencies max_lead_time max_queries_per_variate queries_per_origin
    covariate_time_deltas coverage_horizon_count""",
    volatility=make_keys("lag window mean_changes"),
    combination=make_keys("horizon max_lead_time lookback periods phase_counts weights spreads"),
)
IMPUTER = make_keys(
    "reference_variates",
    anomaly_calibrator=make_keys(
        "run_surprisal variate_tails fault_references", pooled_tails=make_keys("quantiles max_surprisal")
    ),
)
TASKS = {
    "binary": BINARY,
    "multi-class": CLASSIFIER,
    "multi-label": SUPERVISED | make_keys("classes thresholds", calibrations=CALIBRATION, curves=CURVE),
    "regressor": SUPERVISED | REGRESSOR,
    "timeline": BINARY | make_keys(context=make_keys("context_points", origin=ORIGIN), smoother=SMOOTHER),
    "intervals": BINARY | make_keys(context=make_keys("window split_intervals"), smoother=SMOOTHER),
    "survival": SUPERVISED | SURVIVAL,
    "forecaster": SELF_SUPERVISED | FORECASTER,
    "imputer": SELF_SUPERVISED | IMPUTER,
}
TASK_IDENTIFIERS = {
    "binary": ("classifier", "full sequence"),
    "multi-class": ("classifier", "full sequence"),
    "multi-label": ("multi-label classifier", "full sequence"),
    "regressor": ("regressor", "full sequence"),
    "timeline": ("classifier", "causal sequence"),
    "intervals": ("classifier", "interval"),
    "survival": ("survival", "causal sequence"),
    "forecaster": ("forecaster", None),
    "imputer": ("imputer", None),
}

# The keys inside these objects depend on the data or the preset.
VARIABLE_OBJECTS = {"columns", "categories", "rare_fractions", "missing_fractions"}
VARIABLE_OBJECTS |= {"training_signatures", "frequencies"}
VARIABLE_OBJECTS |= {"member_overrides", "task_overrides"}
VARIABLE_OBJECTS |= {"variate_tails", "fault_references"}


def collect_keys(value):
    """Return the dotted paths of all keys in a JSON value. The items of a list share its path."""
    if isinstance(value, list):
        return {key for item in value for key in collect_keys(item)}
    if not isinstance(value, dict):
        return set()
    nested_keys = {name: collect_keys(item) for name, item in value.items() if name not in VARIABLE_OBJECTS}
    return set(value) | make_keys(**nested_keys)


@pytest.mark.parametrize("kind", KINDS)
def test_model_file_has_the_keys_of_format_4(kind, tmp_path):
    model = get_estimator_case(kind).model
    model.save(tmp_path / "model")
    contents = MODEL_FORMAT.read(tmp_path / "model")
    assert contents.version == 4
    assert collect_keys(contents.state) == make_keys(
        "columns seed",
        training_digests=TRAINING_DIGEST if model.kind in ("classifier", "regressor", "survival") else set(),
        drift_reference=make_keys(
            "group_size", profiles=make_keys("block_duration count mean variance correlation median")
        ),
        task=TASKS[kind],
        recipe=RECIPE,
        preprocessor=PREPROCESSOR,
        parameters=COMMON_PARAMETERS | PARAMETERS[model.kind],
        history=HISTORY,
    )
    task = contents.state["task"]
    assert (task["kind"], task.get("context", {}).get("policy")) == TASK_IDENTIFIERS[kind]


def test_seasonal_objects_have_the_keys_of_format_4():
    # The tiny models have no seasonal period, so their files lack these objects.
    assert set(StoredSeasonalLag.model_fields) == make_keys("offset period block_size")
    assert set(StoredProfile.model_fields) == make_keys("phase medians mean_deviations")


def test_objects_of_long_regular_recordings_have_the_keys_of_format_4():
    assert set(StoredFrequency.model_fields) == make_keys("step rule is_local closed_slots")
    assert set(StoredSignature.model_fields) == make_keys("times digests")


def test_anomaly_objects_have_the_keys_of_format_4():
    # A variate with few points has none of these objects.
    expected_keys = {
        imputation.StoredVariateTails: "name_index tails",
        imputation.StoredFaultReferences: "variate seasonal regression",
        imputation.StoredSeasonalReference: "period means baseline",
        imputation.StoredRegressionReference: "regressors coefficients prediction_range baseline",
        imputation.StoredResidualBaseline: "level noise mean_roughness max_time_span",
        imputation.StoredSegmentBaseline: "center std scales drift_margin sample_size step_scale",
    }
    for schema, keys in expected_keys.items():
        assert set(schema.model_fields) == make_keys(keys)


def test_task_overrides_have_the_keys_of_format_4():
    assert set(PRESETS["default"].task_overrides) == {
        "regressor",
        "forecaster",
        "imputer",
        "small forecaster",
        "small imputer",
        "wide forecaster",
        "wide imputer",
        "timeline",
        "timeline classifier",
        "timeline regressor",
        "small timeline classifier",
        "large timeline classifier",
        "survival",
        "sparse classifier",
    }
