"""Small models that use temporal features, with each of their readouts."""

from cograph.nn import CoFormer, CoFormerPredictor, MomentReadout, QueryReadout, SummaryReadout


def build_encoder(num_variates, **overrides):
    """Return an encoder with 16 output channels and all the additions to the paper."""
    options = {"shape": True, "context": True, "lag_layers": 2, "time_encoding": False, "dropout": 0.0}
    return CoFormer(num_variates, 8, heads=2, num_layers=1, variate_channels=8, **options | overrides)


MODEL_BUILDERS = {
    "summaries": lambda num_variates, static_channels: CoFormerPredictor(
        build_encoder(num_variates),
        SummaryReadout(num_variates, 16, 2, static_channels, 8, attention=True, linear=True, dropout=0.0),
    ),
    "summaries without encoder": lambda num_variates, static_channels: CoFormerPredictor(
        None, SummaryReadout(num_variates, 0, 2, static_channels, dropout=0.0)
    ),
    "stretched time grid": lambda num_variates, static_channels: CoFormerPredictor(
        build_encoder(num_variates),
        MomentReadout(num_variates, 16, 2, static_channels, 16, stretch=True, dropout=0.0),
    ),
    "queries": lambda num_variates, static_channels: CoFormerPredictor(
        build_encoder(num_variates), QueryReadout(num_variates, 16, 2, static_channels, dropout=0.0)
    ),
    "time grid without encoder": lambda num_variates, static_channels: CoFormerPredictor(
        None, MomentReadout(num_variates, 0, 2, static_channels, 16, resolution=8, dropout=0.0)
    ),
}
