"""The cases of the GPU benchmark. This module does not import torch, so that workers start immediately."""

from itertools import product
from typing import NamedTuple

RELATIONS = ("intra", "inter")
DATASETS = ("P12-like", "PAM-shaped")
DTYPES = ("bfloat16", "float32")
FALLBACK = "cograph's fallback"  # Tiled `scaled_dot_product_attention`; measured, but not a peer.
COMPILED_PEERS = ("FlexAttention, blocks of 128", "FlexAttention, blocks of 64", "TransformerConv, compiled")
EAGER_PEERS = ("TransformerConv", "Padded dense", FALLBACK)
STEP_PEERS = ("TransformerConv", "TransformerConv, compiled", "FlexAttention, blocks of 64")


class Case(NamedTuple):
    """One comparison of cograph with a peer."""

    task: str  # "intra" or "inter" for the attention operator, or "step" for a training step.
    data: str
    dtype: str
    peer: str


COMPILED_CASES = [Case(*fields) for fields in product(RELATIONS, DATASETS, DTYPES, COMPILED_PEERS)]
EAGER_CASES = [Case(*fields) for fields in product(RELATIONS, DATASETS, DTYPES, EAGER_PEERS)]
STEP_CASES = [Case("step", *fields) for fields in product(DATASETS, DTYPES, STEP_PEERS)]
FITS = ("P12", "natops", "natops, directional", "labels in time", "forecaster", "imputer")
CPU_FIT_CORES = 2
