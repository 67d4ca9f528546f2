"""State dicts of released versions load into the current layers."""

import pytest
import torch

from cograph.compat.weights import RENAMED_ATTRIBUTES, migrate_state_dict
from cograph.nn import (
    CoFormer,
    CoFormerForecastNetwork,
    CoFormerPredictor,
    Ensemble,
    MomentReadout,
    PointEmbedding,
    QueryReadout,
    ShapeFeatures,
    SlotReadout,
    SummaryReadout,
    ValueReadout,
)
from cograph.nn.baselines import LagLayout

LAYER_BUILDERS = {
    "CoFormer": lambda: CoFormer(2, 4, 1, 0, measurement_layers=1, shape=True, lag_layers=1),
    "PointEmbedding": lambda: PointEmbedding(2, 1, 4, 4, 4, 1),
    "ShapeFeatures": lambda: ShapeFeatures(2),
    "SlotReadout": lambda: SlotReadout(2, 4, 2, attention=False),
    "SummaryReadout": lambda: SummaryReadout(2, 4, 2, linear=True, extrapolate=True),
    "MomentReadout": lambda: MomentReadout(2, 4, 2, num_levels=1),
    "QueryReadout": lambda: QueryReadout(2, 4, 2, extrapolate=True),
    "ValueReadout": lambda: ValueReadout(50, 0, LagLayout(2, 1), width=4),
    "CoFormerForecastNetwork": lambda: CoFormerForecastNetwork(
        CoFormer(2, 4, 1, 0, measurement_layers=1), 1.0, width=4
    ),
    "Ensemble": lambda: Ensemble([CoFormerPredictor(None, MomentReadout(2, 0, 2, num_levels=1))]),
}

# The keys that released versions wrote for those layers. Never update them after a rename. Their order
# must not change either, because a checkpoint stores the optimiser's state by parameter index.
RELEASED_KEYS = {
    "CoFormer": """
        shape.usual_change embedding.measurement.layers.0.weight embedding.measurement.layers.0.bias
        embedding.dictionary.weight embedding.lin.weight embedding.lin.bias lags.0.conv.weight
        lags.0.conv.bias
    """,
    "PointEmbedding": """
        measurement.layers.0.weight measurement.layers.0.bias dictionary.weight lin.weight lin.bias
    """,
    "ShapeFeatures": """
        usual_change
    """,
    "SlotReadout": """
        sees summarized.weight summarized.bias pooled.weight pooled.bias static.weight static.bias mix.weight
        mix.bias norm.weight norm.bias out.weight out.bias
    """,
    "SummaryReadout": """
        sees summarized.weight summarized.bias pooled.weight pooled.bias static.weight static.bias mix.weight
        mix.bias norm.weight norm.bias out.weight out.bias shape.usual_change bins.knots span_bins.knots
        linear.weight linear.bias extrapolation.bounds extrapolation.lin.weight extrapolation.lin.bias
    """,
    "MomentReadout": """
        variates step count shape.usual_change lin_points.weight lin_points.bias read.weight read.bias
        read.lin_coverage.weight blocks.0.conv.weight blocks.0.conv.bias out.weight out.bias
    """,
    "QueryReadout": """
        states.fading states.shape.usual_change states.bins.knots states.lin.weight states.lin.bias
        level_bins.knots elapsed_bins.knots mix.weight mix.bias static_bins.knots whole.weight whole.bias
        norm.weight norm.bias hidden.weight hidden.bias out.weight out.bias extrapolation.bounds
        extrapolation.lin.weight extrapolation.lin.bias
    """,
    "ValueReadout": """
        trust usual_swing states.fading states.shape.usual_change states.bins.knots states.lin.weight
        states.lin.bias context.weight context.bias shared.weight shared.bias others.weight others.bias
        specific.weight specific.bias own.weight own.bias hidden.0.weight hidden.0.bias hidden.1.weight
        hidden.1.bias out.weight out.bias variate.weight
    """,
    "CoFormerForecastNetwork": """
        encoder.embedding.measurement.layers.0.weight encoder.embedding.measurement.layers.0.bias
        encoder.embedding.dictionary.weight encoder.embedding.lin.weight encoder.embedding.lin.bias
        slots.weight slots.bias context.weight context.bias own.weight own.bias shared.weight shared.bias
        variate.weight lead.weight lead.bias source.weight source.bias query.weight query.bias
        intra.attention.lin_query.weight intra.attention.lin_query.bias intra.attention.lin_key_value.weight
        intra.attention.lin_key_value.bias intra.attention.lin_out.weight intra.attention.lin_out.bias
        intra.feed_forward.1.weight intra.feed_forward.1.bias intra.feed_forward.3.weight
        intra.feed_forward.3.bias inter.attention.lin_query.weight inter.attention.lin_query.bias
        inter.attention.lin_key_value.weight inter.attention.lin_key_value.bias inter.attention.lin_out.weight
        inter.attention.lin_out.bias inter.feed_forward.1.weight inter.feed_forward.1.bias
        inter.feed_forward.3.weight inter.feed_forward.3.bias hidden.weight hidden.bias out.weight out.bias
        bias.weight
    """,
    "Ensemble": """
        shares networks.0.readout.variates networks.0.readout.step networks.0.readout.count
        networks.0.readout.shape.usual_change networks.0.readout.read.weight networks.0.readout.read.bias
        networks.0.readout.read.lin_coverage.weight networks.0.readout.blocks.0.conv.weight
        networks.0.readout.blocks.0.conv.bias networks.0.readout.out.weight networks.0.readout.out.bias
    """,
}


def build_released_state_dict(layer_name, layer):
    """Return a state dict with the released keys, in which the i-th tensor is filled with 100 + i."""
    keys = RELEASED_KEYS[layer_name].split()
    return {
        key: torch.full_like(tensor, 100 + index)
        for index, (key, tensor) in enumerate(zip(keys, layer.state_dict().values(), strict=True))
    }


@pytest.mark.parametrize("layer_name", LAYER_BUILDERS)
@pytest.mark.parametrize("nested", [False, True], ids=["top level", "in torch module"])
def test_released_keys_load_into_same_tensors(layer_name, nested):
    module = LAYER_BUILDERS[layer_name]()
    state_dict = build_released_state_dict(layer_name, module)
    if nested:
        module = torch.nn.ModuleDict({"shape": module})  # a released name, which the parent must keep
        state_dict = {f"shape.{key}": tensor for key, tensor in state_dict.items()}
    original_keys = list(state_dict)
    module.load_state_dict(state_dict)
    torch.testing.assert_close(list(module.state_dict().values()), list(state_dict.values()), rtol=0, atol=0)
    assert list(state_dict) == original_keys


@pytest.mark.parametrize("layer_name", LAYER_BUILDERS)
def test_current_keys_load_unchanged(layer_name):
    expected = LAYER_BUILDERS[layer_name]().state_dict()
    layer = LAYER_BUILDERS[layer_name]()
    layer.load_state_dict(expected)
    torch.testing.assert_close(layer.state_dict(), expected, rtol=0, atol=0)


def test_every_class_in_table_is_tested():
    modules = [module for build_layer in LAYER_BUILDERS.values() for module in build_layer().modules()]
    class_names = {base.__name__ for module in modules for base in type(module).__mro__}
    assert RENAMED_ATTRIBUTES.keys() <= class_names


def test_subclass_can_use_released_name_for_its_own_buffer():
    class CustomReadout(MomentReadout):
        def __init__(self):
            super().__init__(2, 0, 2)
            self.register_buffer("count", torch.tensor(0))

    readout = CustomReadout()
    state_dict = readout.state_dict() | {"count": torch.tensor(7)}
    del state_dict["grid_size"]
    assert readout.load_state_dict(state_dict, strict=False).missing_keys == ["grid_size"]
    assert readout.count == 7


def test_released_key_beside_current_key_is_unexpected():
    with pytest.raises(RuntimeError, match=r"Unexpected key.*usual_change"):
        ShapeFeatures(2).load_state_dict({"usual_change": torch.ones(2), "change_scale": torch.ones(2)})


def test_only_first_component_after_prefix_is_renamed():
    state_dict = {"a.shape.shape": 1, "a.shapes": 2, "b.shape.shape": 3}
    actual = migrate_state_dict(state_dict, "a.", ["CoFormer"], attribute_names=())
    assert actual == {"a.temporal_features.shape": 1, "a.shapes": 2, "b.shape.shape": 3}
