"""Parsers of cells: numbers, dates, times, durations, units, names and missing-value markers."""
