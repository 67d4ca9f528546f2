"""Checks of the data: for inputs that leak the target, and for new data that differs from training."""

from cograph.diagnostics.leakage import check_target_leakage
from cograph.diagnostics.new_data import check_new_data

__all__ = ["check_new_data", "check_target_leakage"]
