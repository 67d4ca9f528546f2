"""Draw the manual's figure of anomalies in three simulated sensors.

python -m benchmarks.anomaly_figure
"""

from pathlib import Path

import numpy as np
import pandas as pd

import cograph

IMAGE_PATH = Path(__file__).parents[1] / "docs" / "images" / "anomalies.png"
TRAINING_HOURS = 2_000
PLOTTED_HOURS = 400


def simulate_log() -> pd.DataFrame:
    """Return a building's hourly temperatures and heating power."""
    rng = np.random.default_rng(0)
    hours = np.arange(TRAINING_HOURS + PLOTTED_HOURS)
    weather = pd.Series(rng.normal(0, 8, len(hours))).ewm(halflife=12).mean()
    outside = 10 + 5 * np.sin(hours * np.pi / 12) + weather
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-06-01", periods=len(hours), freq="h"),
            "outside": outside + rng.normal(0, 0.2, len(hours)),
            "inside": 16 + outside / 2 + rng.normal(0, 0.2, len(hours)),
            "power": 1_200 - 40 * outside + rng.normal(0, 25, len(hours)),
        }
    )


def main() -> None:
    """Fit a small imputer, add a spike, a stuck value and a level shift, and save the figure."""
    log = simulate_log()
    imputer = cograph.CoFormerImputer(networks=1, max_epochs=20, verbose=False)
    imputer.fit(cograph.read(log[:TRAINING_HOURS]))
    faulty = log[TRAINING_HOURS:].reset_index(drop=True)
    faulty.loc[70, "outside"] += 8
    faulty.loc[170:190, "inside"] = faulty.loc[170, "inside"]
    faulty.loc[290:330, "power"] += 300
    table = imputer.anomalies(cograph.read(faulty.assign(id="building")))
    cograph.report.plot_anomalies(table).savefig(IMAGE_PATH, dpi=150)


if __name__ == "__main__":
    main()
