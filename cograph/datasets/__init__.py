"""Public data sets with their published splits, and simulators that need no download."""

from cograph.datasets.cohorts import simulate_survival
from cograph.datasets.p12 import P12, p12_forecasting
from cograph.datasets.p19 import P19
from cograph.datasets.pam import PAM
from cograph.datasets.simulators import simulate, simulate_delays, simulate_icu, simulate_wearable
from cograph.datasets.tables import write_tables

__all__ = [
    "P12",
    "P19",
    "PAM",
    "p12_forecasting",
    "simulate",
    "simulate_delays",
    "simulate_icu",
    "simulate_survival",
    "simulate_wearable",
    "write_tables",
]
