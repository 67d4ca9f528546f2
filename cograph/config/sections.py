"""The sections of a `Recipe`. Each setting has a unique name, and its default is the paper's."""

from typing import Any, Literal, Self

from pydantic import model_validator

from cograph.config.base import (
    Config,
    Flag,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from cograph.errors import InputError

Overrides = dict[str, Any]
"""New values for some settings of a recipe, by name."""


class GraphConfig(Config):
    """The neighbours of each point, as in `cograph.transforms.TimeGraph`.

    Attributes:
        k: The number of inter-variate neighbours.
        radius: If set, the inter-variate neighbours are the points within this time, in the data's unit or
            in seconds for dates.
        intra_k: The number of intra-variate neighbours. With None, a point attends to its whole series.
        causal: Whether a point attends only to points at its own time or earlier.
    """

    k: PositiveInt = 30
    radius: NonNegativeFloat | None = None
    intra_k: PositiveInt | None = None
    causal: Flag = False


class PreprocessingConfig(Config):
    """The transformation of input values.

    Attributes:
        scaling: `"standard"` for z-scores, `"rank"` for normal scores of the ranks, or `"robust"` for the
            distance from the median in units of a quantile range.
    """

    scaling: Literal["standard", "rank", "robust"] = "standard"


class EncoderConfig(Config):
    """The point encoder, as in `cograph.nn.CoFormer`.

    Attributes:
        use_encoder: Whether the network has an encoder. Without one, the head reads only temporal features.
        architecture: `"paper"` for `CoFormer`, or `"directional"` for `DirectionalCoFormer`. The second takes
            only `hidden_channels`, `heads`, `num_layers`, `dropout`, `lag_layers`, `intra` and `inter`.
        hidden_channels: The width of the value embedding and of attention.
        heads: The number of attention heads, which must divide `hidden_channels`.
        num_layers: The number of pairs of intra-variate and inter-variate attention blocks.
        variate_channels: The width of the variate embedding.
        time_channels: The width of the time encoding. With None, it is `hidden_channels`.
        measurement_layers: The depth of each variate's value MLP, at least 1.
        dropout: The dropout probability on the residual branches.
        context: Whether points have value-delta, time-delta and time-to-end features.
        shape: Whether points have the temporal features of `cograph.nn.ShapeFeatures`.
        lag_layers: The number of convolution blocks along each series.
        intra: Whether to use intra-variate attention.
        inter: Whether to use inter-variate attention.
        time_encoding: Whether to add the sinusoidal time encoding.
        variate_encoding: Whether to add the variate embedding.
    """

    use_encoder: Flag = True
    architecture: Literal["paper", "directional"] = "paper"
    hidden_channels: PositiveInt = 256
    heads: PositiveInt = 8
    num_layers: NonNegativeInt = 4
    variate_channels: NonNegativeInt = 32
    time_channels: NonNegativeInt | None = None
    measurement_layers: NonNegativeInt = 3
    dropout: Fraction = 0.1
    context: Flag = False
    shape: Flag = False
    lag_layers: NonNegativeInt = 0
    intra: Flag = True
    inter: Flag = True
    time_encoding: Flag = True
    variate_encoding: Flag = True

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden_channels % self.heads:
            raise InputError(
                f"hidden_channels ({self.hidden_channels}) must be a multiple of heads ({self.heads})."
            )
        return self


class HeadConfig(Config):
    """The head, which turns point features into outputs.

    Attributes:
        readout: The class of the head: `MeanReadout`, `SlotReadout`, `SummaryReadout`, `MomentReadout`,
            `QueryReadout` or `BranchReadout` of `cograph.nn`.
        attention_pooling: Whether each variate is pooled by attention, rather than by its mean.
        num_ensemble_heads: The number of output MLPs that share one encoder and are averaged.
        readout_dropout: The dropout probability inside the head.
        bins: The number of quantile bins for each summary statistic.
        linear: Whether a linear model of the summaries is added to the output.
        extrapolate: Whether a linear model of the inputs beyond the training range is added to the output.
        grid_channels: The width of the convolutions along the time grid of `MomentReadout`.
        grid_levels: The number of those convolution blocks.
        max_grid_size: The upper bound of the time grid's length.
        normalize_duration: Whether every observation is resampled to the same grid length.
    """

    readout: Literal["mean", "slots", "summaries", "moments", "queries", "branches"] = "mean"
    attention_pooling: Flag = True
    num_ensemble_heads: PositiveInt = 1
    readout_dropout: Fraction = 0.0
    bins: PositiveInt = 2
    linear: Flag = False
    extrapolate: Flag = False
    grid_channels: PositiveInt = 48
    grid_levels: PositiveInt = 4
    max_grid_size: PositiveInt = 64
    normalize_duration: Flag = False


class AugmentationConfig(Config):
    """The random changes to training batches. A value of 0 disables each.

    Attributes:
        drop_points: The mean fraction of points that is dropped.
        drop_variates: The mean fraction of variates that is dropped.
        drop_time: The longest window that is dropped, as a fraction of the observation's duration.
        crop: The largest fraction of the duration that is cut off the ends.
        jitter: The standard deviation of the noise on each scaled value.
        variate_offset_std: The standard deviation of an offset to all scaled values of one series.
        splice: For labels in time, the fraction of examples that are concatenated from random parts of their
            observation. It applies only if position in the record is a proxy for the readings.
    """

    drop_points: Fraction = 0.0
    drop_variates: Fraction = 0.0
    drop_time: Fraction = 0.0
    crop: Fraction = 0.0
    jitter: NonNegativeFloat = 0.0
    variate_offset_std: NonNegativeFloat = 0.0
    splice: Fraction = 0.0


class TrainingConfig(Config):
    """The batches, the loss and the length of training, for each network.

    Attributes:
        sampling_strategy: `"equal"` draws all classes equally often, as the paper does. `"capped"` draws a
            class at most three times as often as all others together.
        label_smoothing: The label smoothing of a classifier's loss.
        batch_size: The maximum number of observations in a batch.
        batch_points: The maximum number of points in a batch.
        max_epochs: The number of epochs. With None, `max_training_points` determines it.
        max_training_points: The compute budget, in points seen during training.
        min_steps: If not 0 and `max_epochs` is None, the length is counted in optimiser steps, and this is
            its lower bound.
        max_data_passes: The upper bound of passes over the data, if the length is counted in steps.
        early_stopping: Whether to keep the best epoch on the validation set, and stop when it stays the best.
    """

    sampling_strategy: Literal["equal", "capped"] = "equal"
    label_smoothing: Fraction = 0.0
    batch_size: PositiveInt = 128
    batch_points: PositiveInt = 600_000
    max_epochs: PositiveInt | None = 20
    max_training_points: NonNegativeInt = 24_000_000
    min_steps: NonNegativeInt = 0
    max_data_passes: NonNegativeFloat = 12.0
    early_stopping: Flag = False


class OptimizerConfig(Config):
    """AdamW, optionally with Muon for the hidden weights.

    Attributes:
        learning_rate: The peak learning rate of AdamW.
        muon_learning_rate: If not 0, Muon trains the hidden weights with this peak learning rate.
        weight_decay: The decoupled weight decay of matrices.
        one_cycle: Whether the learning rates warm up and then anneal. Otherwise they are constant.
        ema_window_fraction: The window of the weights' moving average, as a fraction of all steps.
        gradient_clip: The maximum gradient norm, if any.
    """

    learning_rate: PositiveFloat = 1e-4
    muon_learning_rate: NonNegativeFloat = 0.0
    weight_decay: NonNegativeFloat = 0.0
    one_cycle: Flag = False
    ema_window_fraction: Fraction = 0.0
    gradient_clip: NonNegativeFloat | None = None


class EnsembleConfig(Config):
    """The networks whose outputs are averaged, as in `cograph.nn.Ensemble`.

    Attributes:
        networks: The number of ensemble members.
        folds: If not 0, each round of members is validated on another of this many folds. Otherwise all
            members share one validation set.
        member_overrides: The overrides of each variant. Members cycle through the variants, and one cycle is
            a round. A variant that is a list gives its next entry in each round.
    """

    networks: PositiveInt = 1
    folds: NonNegativeInt = 0
    member_overrides: tuple[Overrides | list[Overrides], ...] = ()

    def get_overrides(self, member_index: int) -> Overrides:
        """Return the overrides of one ensemble member."""
        if not self.member_overrides:
            return {}
        round_index, variant_index = divmod(member_index, len(self.member_overrides))
        variant = self.member_overrides[variant_index]
        return variant if isinstance(variant, dict) else variant[round_index % len(variant)]

    @property
    def variant_count(self) -> int:
        """The number of members in one round."""
        return max(1, len(self.member_overrides))
