"""From network outputs to predictions: calibration, thresholds, intervals, anomaly scores and segments."""
