"""Accuracy and speed benchmarks that compare cograph with peer implementations."""
