"""Which points a network reads for each point, and the memory that it needs, for processing in chunks."""

from torch.nn import Module

from cograph.data import INTRA
from cograph.data.halo import AttentionHop, Hop, HopPath, InterpolationHop, LagHop
from cograph.nn.branch_readout import BranchReadout
from cograph.nn.coformer import CoFormer
from cograph.nn.directional_coformer import DirectionalCoFormer
from cograph.nn.lag import DEFAULT_WINDOW
from cograph.nn.mean_readout import MeanReadout
from cograph.nn.memory import FLOAT32_BYTES
from cograph.nn.moment_readout import MomentReadout
from cograph.nn.slot_readout import SlotReadout
from cograph.nn.summary_readout import SUMMARY_BYTES_PER_POINT, SUMMARY_PATH, SummaryReadout

Encoder = CoFormer | DirectionalCoFormer | None

# Compared by exact type, because a subclass may read any points.
CHUNKED_ENCODERS = (CoFormer, DirectionalCoFormer, type(None))
CHUNKED_READOUTS = (BranchReadout, MeanReadout, MomentReadout, SlotReadout, SummaryReadout)
# Activations per point, in multiples of the encoder's width.
BASE_WIDTHS = 8
INFERENCE_BLOCK_WIDTHS = 1
TRAINING_BLOCK_WIDTHS = 10


def supports_chunks(encoder: Encoder, readout: Module) -> bool:
    """Return whether the network reads only neighbourhoods and the reductions of `ChunkPass`."""
    return type(encoder) in CHUNKED_ENCODERS and type(readout) in CHUNKED_READOUTS


def has_intra_attention(encoder: Encoder) -> bool:
    """Return whether `encoder` reads whole series under a rule with no `intra_k`."""
    return encoder is not None and INTRA in encoder.block_relations


def find_hop_paths(encoder: Encoder, readout: Module, is_causal: bool) -> list[HopPath]:
    """Return the hops from the inputs of the readout's reductions to the points."""
    hops = find_encoder_hops(encoder, is_causal)
    if isinstance(readout, MomentReadout):
        return [[InterpolationHop(tuple(readout.variates.tolist())), *hops]]
    return [hops, SUMMARY_PATH] if isinstance(readout, BranchReadout | SummaryReadout) else [hops]


def find_encoder_hops(encoder: Encoder, is_causal: bool) -> HopPath:
    """Return the hops from a point's features to the points, which include those of `ShapeFeatures`."""
    if encoder is None:
        return [LagHop(before=1, after=0)]
    if isinstance(encoder, DirectionalCoFormer):
        hops: list[Hop] = [*map(AttentionHop, encoder.block_relations, encoder.block_radii)]
    else:
        hops = [*map(AttentionHop, encoder.block_relations)]
    hops.reverse()
    lag_span = len(encoder.lags) * (DEFAULT_WINDOW - 1)
    after = 0 if is_causal else lag_span // 2
    hops.append(LagHop(lag_span - after + 1, after))  # one more for the slope
    if isinstance(encoder, DirectionalCoFormer) and encoder.concurrent_values.out_channels:
        hops.append(InterpolationHop(tuple(encoder.concurrent_values.variates.tolist())))
    return hops


def estimate_activation_bytes(encoder: Encoder, training: bool) -> int:
    """Estimate the peak memory for each point of a forward pass, or of a step if `training`."""
    if encoder is None:
        return SUMMARY_BYTES_PER_POINT
    block_widths = TRAINING_BLOCK_WIDTHS if training else INFERENCE_BLOCK_WIDTHS
    num_widths = BASE_WIDTHS + block_widths * (len(encoder.block_relations) + 1)
    return SUMMARY_BYTES_PER_POINT + FLOAT32_BYTES * num_widths * encoder.out_channels
