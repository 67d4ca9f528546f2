"""The models, tasks and splits of the accuracy experiments."""

from typing import NamedTuple

from cograph.estimators import PRESETS, Recipe

# Only the first network of the default preset has attention, so the encoder ablations modify that network.
# The overrides for sparse records are removed, so the network is the same on every dataset.
SINGLE_NETWORK = PRESETS["default"].replace(
    networks=1, task_overrides={"regressor": PRESETS["default"].task_overrides["regressor"]}
)
ENCODER_ABLATIONS = {
    "one network": SINGLE_NETWORK,
    "without intra attention": SINGLE_NETWORK.replace(intra=False),
    "without inter attention": SINGLE_NETWORK.replace(inter=False),
    "without attention": SINGLE_NETWORK.replace(num_layers=0),
    "without lags": SINGLE_NETWORK.replace(lag_layers=0),
}

DIRECTIONAL_ABLATIONS = {
    "one directional network": PRESETS["directional"].replace(networks=1),
    "one directional network without attention": PRESETS["directional"].replace(networks=1, num_layers=0),
}

# The directional architecture in place of the two networks for sparse records, with their augmentation.
DIRECTIONAL_SPARSE = PRESETS["default"].replace(
    architecture="directional",
    readout="branches",
    scaling="rank",
    hidden_channels=24,
    num_layers=1,
    intra_k=24,
    jitter=0.1,
    variate_offset_std=0.3,
    label_smoothing=0.02,
    ema_window_fraction=0.1,
    learning_rate=4e-3,
    muon_learning_rate=0.01,
    weight_decay=0.4,
    max_training_points=16_000_000,
    networks=2,
    member_overrides=[],
)
SPARSE_ABLATIONS = {
    "directional sparse": DIRECTIONAL_SPARSE,
    "directional sparse without attention": DIRECTIONAL_SPARSE.replace(num_layers=0),
}

# The paper's architecture and readout, narrow enough to train on two cores.
NARROW_PAPER = PRESETS["paper"].replace(
    hidden_channels=16,
    heads=1,
    num_layers=2,
    variate_channels=8,
    dropout=0.0,
    max_epochs=6,
    batch_size=32,
    learning_rate=5e-3,
    one_cycle=True,
)
_NO_POOLING = NARROW_PAPER.replace(attention_pooling=False)
# Table II of the paper: time encoding (TE), variate encoding (VE) and attention pooling (AR).
PAPER_ABLATIONS = {
    "no TE, VE or AR": _NO_POOLING.replace(time_encoding=False, variate_encoding=False),
    "no VE or AR": _NO_POOLING.replace(variate_encoding=False),
    "no AR": _NO_POOLING,
    "no inter": NARROW_PAPER.replace(inter=False),
    "no intra": NARROW_PAPER.replace(intra=False),
    "whole": NARROW_PAPER,
}
# Each sweep maps a hyperparameter value to a model name.
K_SWEEP = {k: "whole" if k == NARROW_PAPER.k else f"k={k}" for k in (4, 16, 30, 60)}
DEPTH_SWEEP = {
    depth: "whole" if depth == NARROW_PAPER.num_layers else f"depth {depth}" for depth in (1, 2, 4)
}
NARROW_PAPER_MODELS = (*PAPER_ABLATIONS, *K_SWEEP.values(), *DEPTH_SWEEP.values())
RECIPES: dict[str, Recipe | str] = (
    {name: NARROW_PAPER.replace(k=k) for k, name in K_SWEEP.items()}
    | {name: NARROW_PAPER.replace(num_layers=depth) for depth, name in DEPTH_SWEEP.items()}
    | PAPER_ABLATIONS
    | ENCODER_ABLATIONS
    | DIRECTIONAL_ABLATIONS
    | SPARSE_ABLATIONS
    | {name: name for name in PRESETS}
)

SUITE = "suite"
SUITE_SEED_COUNT = 3  # The suite has fixed splits, so `Run.split` is only the random seed.
AUGMENTED_LIGHTGBM = "lightgbm-dropping"  # Also trained on copies of DSA with variates removed.
ABLATION_TASKS = (SUITE, "p12-mortality", "p19", "p12-sofa")
MAIN_TASKS = (*ABLATION_TASKS, "p12-length-of-stay")
# Each experiment is a list of (model, task) pairs.
EXPERIMENTS: dict[str, list[tuple[str, str]]] = {
    "default": [("default", task) for task in MAIN_TASKS],
    "fast": [("fast", SUITE)],
    "directional": [("directional", SUITE)],
    "directional-ablations": [(model, SUITE) for model in DIRECTIONAL_ABLATIONS],
    "directional-sparse": [(model, task) for model in SPARSE_ABLATIONS for task in ("p12-mortality", "p19")],
    "lightgbm": [("lightgbm", task) for task in MAIN_TASKS],
    AUGMENTED_LIGHTGBM: [(AUGMENTED_LIGHTGBM, SUITE)],
    "ablations": [(model, task) for model in ENCODER_ABLATIONS for task in ABLATION_TASKS],
    "paper": [("paper", "p19"), ("paper", "p12-length-of-stay")],
    "paper-ablations": [(model, "p19") for model in NARROW_PAPER_MODELS],
    "pam": [("paper", "pam"), ("default", "pam"), ("lightgbm", "pam")],
    "gru-d": [("gru-d", "p12-mortality")],
}


class Run(NamedTuple):
    """One model on one split of one task. The split number is also the random seed."""

    model: str
    task: str
    split: int
