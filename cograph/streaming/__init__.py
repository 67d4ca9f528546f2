"""Prediction from readings as they arrive. An estimator's `open_stream` returns a `Stream`."""

from cograph.streaming.stream import Stream

__all__ = ["Stream"]
