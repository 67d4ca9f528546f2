"""`torch.compile` builds one graph for batches of any size and rule."""

import pytest
import torch
from sample_graphs import NUM_STATIC_FEATURES, NUM_VARIATES, make_random_batch
from torch._dynamo.testing import CompileCounterWithBackend

from cograph.datasets import simulate
from cograph.loader import PointLoader
from cograph.nn import CoFormer, CoFormerPredictor, MeanReadout, SlotReadout
from cograph.transforms import TimeGraph

# The point counts of each batch. torch unifies sizes that are equal in the first call, so the first batch
# must not have as many observations as there are static features.
BATCH_SIZES = [(31, 5, 7, 12, 1, 0), (20, 9, 0), (45, 17), (3, 3, 3, 4)]


@pytest.fixture(autouse=True)
def clean_compiler_state():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


def build_encoder(context=False):
    return CoFormer(
        NUM_VARIATES, 8, 2, 1, variate_channels=6, measurement_layers=1, dropout=0, context=context
    )


def append_gradients(out, model):
    return [out, *torch.autograd.grad(out.sin().sum(), list(model.parameters()))]


def assert_compiles_once(model, batches, backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    frame_counts = set()  # the first compilation may restart, so its count can be above 1
    for batch in batches:
        actual = append_gradients(compiled(batch), model)
        expected = append_gradients(model(batch), model)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        frame_counts.add(counter.frame_count)
    assert len(frame_counts) == 1
    assert min(frame_counts) >= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "edges"), [("eager", False), ("eager", True), ("inductor", False), ("aot_eager", True)]
)
def test_encoder_compiles_once(backend, edges):
    transforms = [TimeGraph(k=k, causal=k == 4, edges=edges) for k in (3, 4, 5, 6)]
    batches = [
        make_random_batch(*sizes, transform=transform)
        for sizes, transform in zip(BATCH_SIZES, transforms, strict=True)
    ]
    assert_compiles_once(build_encoder(), batches, backend)


@pytest.mark.slow
@pytest.mark.parametrize("readout_class", [MeanReadout, SlotReadout])
def test_predictor_compiles_once(readout_class):
    encoder = build_encoder(context=readout_class is SlotReadout)
    readout = readout_class(NUM_VARIATES, encoder.out_channels, 2, NUM_STATIC_FEATURES, 8, 2)
    model = CoFormerPredictor(encoder, readout).eval()
    assert_compiles_once(model, [make_random_batch(*sizes) for sizes in BATCH_SIZES], "eager")


@pytest.mark.slow
def test_encoder_compiles_once_for_point_loader_batches():
    batches = list(PointLoader(simulate(60, num_variates=NUM_VARIATES, num_points=20), 100))[:-1]
    assert len({batch.num_graphs for batch in batches}) > 1
    assert_compiles_once(build_encoder(), batches, "eager")
