"""Layers and models, independent of the training code.

In shapes, `N` counts the points, `G` the observations, `V` the variates, `Q` the queries and `E` the edges.
A series is the points of one variate in one observation, so a batch has `G * V` series.

A readout is called as `readout(x, graph, order)`. `x` holds the encoder's `[N, in_channels]` features, and
the permutation `order` sorts the points by observation, variate and time. `CoFormerPredictor` passes both.
A `BranchReadout` takes a list of features instead, one for each block, with their rows in `order`.
"""

from cograph.data.causal_state import CausalState
from cograph.nn.block import AttentionBlock
from cograph.nn.branch_readout import BranchReadout
from cograph.nn.coformer import CoFormer
from cograph.nn.conv import PointAttentionConv
from cograph.nn.directional_coformer import DirectionalCoFormer
from cograph.nn.embedding import PointEmbedding, TimeCode, VariateMLP
from cograph.nn.ensemble import Ensemble
from cograph.nn.forecasting import CoFormerForecastNetwork
from cograph.nn.lag import LagBlock, LagConv
from cograph.nn.mean_readout import MeanReadout
from cograph.nn.moment_readout import MomentReadout
from cograph.nn.pooling import MeanAttentionAggregation
from cograph.nn.predictor import CoFormerPredictor
from cograph.nn.query_readout import QueryReadout
from cograph.nn.read_conv import ReadConv
from cograph.nn.slot_readout import SlotReadout
from cograph.nn.summary_readout import SummaryReadout
from cograph.nn.temporal_features import ShapeFeatures
from cograph.nn.value_readout import ValueReadout

__all__ = [
    "AttentionBlock",
    "BranchReadout",
    "CausalState",
    "CoFormer",
    "CoFormerForecastNetwork",
    "CoFormerPredictor",
    "DirectionalCoFormer",
    "Ensemble",
    "LagBlock",
    "LagConv",
    "MeanAttentionAggregation",
    "MeanReadout",
    "MomentReadout",
    "PointAttentionConv",
    "PointEmbedding",
    "QueryReadout",
    "ReadConv",
    "ShapeFeatures",
    "SlotReadout",
    "SummaryReadout",
    "TimeCode",
    "ValueReadout",
    "VariateMLP",
]
