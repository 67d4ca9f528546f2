"""The commands on two public sensor logs in their original format."""

import pytest
from command_line import parse_stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "read_options", "variate", "expected_range"),
    [
        ("traffic", "--time date_time", "traffic_volume", (1_000, 6_000)),
        ("air_quality", "--gap -200", "T", (5, 35)),
    ],
)
def test_log_supports_inspect_fit_and_predict(
    real_data, run_command, name, read_options, variate, expected_range
):
    path = real_data / "logs" / f"{name}.csv.gz"
    if not path.exists():
        pytest.skip(f"needs {path}")
    assert variate in run_command(f"inspect {path} {read_options}").stdout
    run_command(f"fit {path} {read_options} --horizon 24h --max-epochs 1 --out model --quiet")
    forecast = parse_stdout(run_command(f"predict model {path}"))
    predictions = forecast.loc[forecast["variate"] == variate, "prediction"]
    lower, upper = expected_range
    assert len(predictions) == 24
    assert lower < predictions.mean() < upper
