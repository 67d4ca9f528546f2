"""Scalers and encoders that are fitted on the training data, and the data set that applies them."""

from cograph.preprocessing.preprocessor import PreprocessedDataset, Preprocessor
from cograph.preprocessing.scaler import Scaler

__all__ = ["PreprocessedDataset", "Preprocessor", "Scaler"]
