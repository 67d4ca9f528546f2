"""Validation splits, cross-validation folds, backtests and bootstrap clusters."""
