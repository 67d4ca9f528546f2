"""The networks that a recipe describes."""

from collections.abc import Callable
from typing import Any

from cograph.config import EncoderConfig, Recipe
from cograph.nn.branch_readout import BranchReadout
from cograph.nn.coformer import CoFormer
from cograph.nn.directional_coformer import DirectionalCoFormer
from cograph.nn.ensemble import Ensemble
from cograph.nn.mean_readout import MeanReadout
from cograph.nn.moment_readout import MomentReadout
from cograph.nn.point_features import MAX_PROJECTED_CHANNELS, PointFeatureEncoder
from cograph.nn.predictor import CoFormerPredictor
from cograph.nn.query_readout import QueryReadout
from cograph.nn.slot_readout import SlotReadout
from cograph.nn.summary_readout import SummaryReadout
from cograph.nn.value_readout import ValueReadout

Network = CoFormerPredictor | Ensemble
Encoder = CoFormer | DirectionalCoFormer
Head = (
    BranchReadout | MeanReadout | MomentReadout | QueryReadout | SlotReadout | SummaryReadout | ValueReadout
)
DIRECTIONAL_SETTINGS = {"hidden_channels", "heads", "num_layers", "dropout", "lag_layers", "intra", "inter"}


def build_encoder(config: EncoderConfig, num_variates: int, feature_channels: int = 0) -> Encoder:
    """Return an untrained encoder."""
    if config.architecture == "directional":
        settings = config.model_dump(include=DIRECTIONAL_SETTINGS)
        return DirectionalCoFormer(num_variates, feature_channels=feature_channels, **settings)
    return CoFormer(
        num_variates,
        feature_channels=feature_channels,
        max_feature_channels=MAX_PROJECTED_CHANNELS,
        **config.model_dump(exclude={"use_encoder", "architecture"}),
    )


def build_head(
    recipe: Recipe,
    num_variates: int,
    in_channels: int,
    out_channels: int,
    static_channels: int,
    feature_channels: int = 0,
) -> Head:
    """Return the untrained head that `recipe.head.readout` names."""
    config = recipe.head
    sizes = num_variates, in_channels, out_channels, static_channels
    pooling = recipe.encoder.hidden_channels, recipe.encoder.heads, config.attention_pooling
    mlp_options: dict[str, Any] = {"members": config.num_ensemble_heads, "dropout": config.readout_dropout}
    match config.readout:
        case "branches":
            num_blocks = _count_encoder_outputs(recipe.encoder)
            return BranchReadout(*sizes, num_blocks, config.bins, config.readout_dropout, feature_channels)
        case "mean":
            return MeanReadout(*sizes, *pooling)
        case "moments":
            grid = config.grid_channels, config.grid_levels, config.max_grid_size, config.normalize_duration
            return MomentReadout(*sizes, *grid, config.readout_dropout)
        case "queries":
            return QueryReadout(*sizes, extrapolate=config.extrapolate, **mlp_options)
        case "summaries":
            return SummaryReadout(
                *sizes,
                *pooling,
                bins=config.bins,
                linear=config.linear,
                extrapolate=config.extrapolate,
                **mlp_options,
            )
        case "slots":
            return SlotReadout(*sizes, *pooling, **mlp_options)


def _count_encoder_outputs(config: EncoderConfig) -> int:
    """Return the number of blocks whose outputs a `BranchReadout` takes."""
    if config.architecture != "directional":
        return 1
    return max(1, config.num_layers * (config.intra + config.inter))


def build_ensemble(
    recipe: Recipe, num_variates: int, create_head: Callable[[Recipe, int], Head], feature_channels: int = 0
) -> Network:
    """Return the untrained members of `recipe` as an `Ensemble`, or the only one by itself.

    Args:
        recipe: The recipe of the whole ensemble.
        num_variates: The number of input variates.
        create_head: Returns a head, given a member's recipe and the width of its encoder's output.
        feature_channels: The width of the point features.
    """
    members = []
    # Each recipe is resolved in turn, so a corrupt file that claims millions fails when its weights run out.
    for index in range(recipe.ensemble.networks):
        member = recipe.resolve_member(index)
        encoder = None
        feature_encoder = None
        if member.encoder.use_encoder:
            encoder = build_encoder(member.encoder, num_variates, feature_channels)
        elif feature_channels:
            feature_encoder = PointFeatureEncoder(num_variates, feature_channels)
        point_encoder = encoder or feature_encoder
        head = create_head(member, 0 if point_encoder is None else point_encoder.out_channels)
        members.append(CoFormerPredictor(encoder, head, feature_encoder))
    return Ensemble(members) if len(members) > 1 else members[0]


def get_members(network: Network) -> list[CoFormerPredictor]:
    """Return the members of an ensemble, or a single network in a list."""
    return list(network.networks) if isinstance(network, Ensemble) else [network]
