"""Cross-validate the classifier beside simple baselines, on simulated ICU stays."""

import pandas as pd

from cograph import CoFormerClassifier, cross_validate, read
from cograph.datasets import simulate_icu

stays = simulate_icu(300)
labels = pd.DataFrame({"id": stays.ids, "outcome": stays.y, "patient": stays.ids // 3})
data = read(stays.to_frame(), labels, "outcome", stays.static.assign(id=stays.ids), group="patient")
model = CoFormerClassifier(max_epochs=4, verbose=False)

# Each patient's stays are in one fold. Scaling and calibration are fitted within each fold's training rows.
# With scikit-learn's own tools, such as GridSearchCV, pass cv=cograph.GroupFolds(3) for the same folds.
result = cross_validate(model, data, folds=3)
print(result.verdict)
print(f"Held-out AUROC on simulated data: {result.scores.set_index('score')['value']['AUROC']:.2f}")
