"""The Triton kernels of the layers, through their operators, against the plain forms in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from dense_attention import compute_relative_error
from sample_graphs import NUM_VARIATES, make_random_batch

from cograph.nn import AttentionBlock, CoFormer, CoFormerPredictor, SlotReadout, SummaryReadout
from cograph.ops import (
    Segments,
    TimeGrid,
    build_resampling_index,
    compute_decayed_cumsum,
    compute_temporal_features,
    convolve_segments,
    dropout,
    grouped_linear,
    normalize_rows,
    pool_segments,
    triton,
)
from cograph.ops.normalize import add_and_normalize

pytestmark = pytest.mark.gpu

TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 2e-2}
SEGMENT_LENGTHS = {"short": [0, 3, 1, 40, 0, 17, 2, 0], "long": [600, 0, 200]}


@pytest.fixture
def use_triton(device, monkeypatch):
    """A function that sends all later operators to Triton, which the interpreter runs on the CPU."""
    pytest.importorskip("triton")
    if device.type == "cuda" and not triton.is_available(device):
        pytest.skip("needs an Ampere or later GPU")
    torch.manual_seed(0)
    return lambda: monkeypatch.setattr(triton, "is_available", lambda queried: queried.type == device.type)


@pytest.fixture(params=TOLERANCE, ids=str)
def dtype(request, device):
    if request.param == torch.bfloat16 and device.type == "cpu":
        pytest.skip("the interpreter has no bfloat16 arithmetic")
    return request.param


@pytest.fixture(params=SEGMENT_LENGTHS)
def segments(request):
    lengths = torch.tensor(SEGMENT_LENGTHS[request.param])
    return Segments.from_lengths(lengths, torch.arange(len(lengths)) % 3 == 0)


@pytest.fixture
def assert_matches_reference(device, use_triton):
    """A function that compares an operator's output and gradients with those on the CPU in float64."""

    def compare(operator, inputs, *constants):
        reference_inputs = [tensor.double().requires_grad_() for tensor in inputs]
        expected = operator(*reference_inputs, *constants)
        grad = torch.randn_like(expected)
        expected_results = expected, *torch.autograd.grad(expected, reference_inputs, grad)
        use_triton()
        inputs = [tensor.to(device).requires_grad_() for tensor in inputs]
        actual = operator(*inputs, *(move_tensors(constant, device) for constant in constants))
        actual_results = actual, *torch.autograd.grad(actual, inputs, grad.to(actual))
        assert actual.dtype == inputs[0].dtype
        for result, expected in zip(actual_results, expected_results, strict=True):
            assert compute_relative_error(result.cpu(), expected) < TOLERANCE[actual.dtype]

    return compare


def move_tensors(value, device):
    if isinstance(value, tuple):
        return type(value)(*(move_tensors(field, device) for field in value))
    return value.to(device)


@pytest.mark.parametrize("shape", [(70, 24), (9, 288)], ids=str)
def test_normalize_rows(shape, dtype, assert_matches_reference):
    assert_matches_reference(normalize_rows, [(3 + torch.randn(shape)).to(dtype)])


@pytest.mark.parametrize("sizes", [(150, 1, 24, 7), (1100, 40, 70, 2), (20, 5, 8, 30)], ids=str)
def test_grouped_linear(sizes, dtype, assert_matches_reference):
    num_rows, in_channels, out_channels, num_groups = sizes
    shapes = (num_rows, in_channels), (num_groups, in_channels, out_channels), (num_groups, out_channels)
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    assert_matches_reference(grouped_linear, inputs, torch.randint(num_groups, (num_rows,)))


@pytest.mark.parametrize("padding", [0, 5])
def test_pool_segments_with_ties(segments, padding, dtype, assert_matches_reference):
    x = (2 * torch.randn(len(segments.segment_index) + padding, 35)).round() - 3
    assert_matches_reference(pool_segments, [x.to(dtype)], segments.ptr)


@pytest.mark.parametrize("kernel_size", [4, 5])
@pytest.mark.parametrize("segments", ["short"], indirect=True)
def test_convolve_segments(segments, kernel_size, dtype, assert_matches_reference):
    shapes = (len(segments.segment_index), 35), (6, kernel_size, 35), (6,)
    assert_matches_reference(convolve_segments, [torch.randn(shape).to(dtype) for shape in shapes], segments)


@pytest.mark.parametrize("num_rows", [1, 300, 70_000])
def test_decayed_cumsum(num_rows, device, assert_matches_reference):
    if num_rows > 300 and device.type == "cpu":
        pytest.skip("is too slow in the interpreter")
    decay = torch.rand(num_rows, 2) ** torch.tensor([0.1, 0.0])
    decay[40::500] = 0
    assert_matches_reference(
        compute_decayed_cumsum, [torch.randn(num_rows, 11 if num_rows > 300 else 2)], decay
    )


def test_temporal_features(segments, device, use_triton):
    num_rows = len(segments.segment_index)
    value = 5 * torch.randn(num_rows)
    time = 1e9 + torch.randint(3, (num_rows,)).cumsum(0).double() / 2
    change_scale = 0.5 + torch.rand(len(segments.causal))
    expected = compute_temporal_features(value.double(), time, change_scale, segments)
    use_triton()
    actual = compute_temporal_features(
        *(move_tensors(x, device) for x in (value, time, change_scale, segments))
    )
    torch.testing.assert_close(actual.cpu(), expected.float(), rtol=1e-4, atol=1e-5)


def test_resampling_index(device, use_triton):
    series = Segments.from_lengths(torch.tensor([9, 0, 30, 1, 14, 0, 0, 0]), torch.zeros(8, dtype=torch.bool))
    time = series.get_positions() + torch.randint(2, (54,)).double() / 2
    runs = Segments.from_lengths(torch.tensor([20, 70, 8, 1]), torch.tensor([False, True, False, True]))
    grid = TimeGrid(0.5 * runs.get_positions().double() - 1, runs)
    arguments = time, series.ptr[:-1].view(4, 2), series.ptr[1:].view(4, 2), grid, torch.zeros(4).double()
    expected = build_resampling_index(*arguments)
    use_triton()
    actual = build_resampling_index(*(move_tensors(argument, device) for argument in arguments))
    torch.testing.assert_close(move_tensors(actual, "cpu"), expected)


def test_dropout_has_one_mask_in_both_passes_and_a_new_one_in_each_call(dtype, device, use_triton):
    use_triton()
    x = torch.ones(300, 70, device=device, dtype=dtype, requires_grad=True)
    residual = torch.randint(9, (300, 70), device=device).float().requires_grad_()
    out = dropout(x, 0.75, True, residual)
    grad = torch.randint(9, out.shape, device=device).float()
    dx, dresidual = torch.autograd.grad(out, (x, residual), grad)
    scale = out.detach() - residual
    assert scale.unique().tolist() == [0, 4]
    assert abs(scale.mean() - 1) < 0.05
    assert abs((scale * scale.roll(1, 1)).mean() - 1) < 0.15  # adjacent elements are independent
    assert torch.equal(dx.float(), grad * scale)
    assert torch.equal(dresidual, grad)
    assert not torch.equal(dropout(x, 0.75, True, residual), out)


def test_add_and_normalize_equals_its_parts_with_the_same_mask(dtype, device, use_triton):
    use_triton()
    x = torch.randn(40, 50, device=device, requires_grad=True)
    update = (1 + torch.rand_like(x)).to(dtype).requires_grad_()
    actual = add_and_normalize(x, update, 0.5, None)
    gain = 2.0 * (actual[0] != x)
    assert abs(gain.mean() - 1) < 0.1
    assert len(gain.unique(dim=0)) == len(gain)
    total = x + gain * update
    expected = total, F.layer_norm(total, (50,))
    grads = list(torch.randn(2, 40, 50, device=device))
    actual += torch.autograd.grad(actual, (x, update), grads)
    expected += torch.autograd.grad(expected, (x, update), grads)
    for result, expected_result in zip(actual, expected, strict=True):
        assert compute_relative_error(result, expected_result) < TOLERANCE[result.dtype]


def test_attention_block_with_fused_residuals(assert_matches_reference):
    block = AttentionBlock(6, 8, heads=2, dropout=0.5).eval()

    def apply_block(x, edge_index):
        return copy.deepcopy(block).to(x)(x, edge_index)

    assert_matches_reference(apply_block, [torch.randn(9, 6)], torch.randint(9, (2, 30)))


@pytest.mark.parametrize("readout_class", [SlotReadout, SummaryReadout])
def test_network_has_the_gradients_of_the_cpu_in_every_run(readout_class, device, use_triton):
    encoder = CoFormer(
        NUM_VARIATES, 8, 2, 1, variate_channels=2, measurement_layers=2, shape=True, lag_layers=1
    )
    network = CoFormerPredictor(encoder, readout_class(NUM_VARIATES, encoder.out_channels, 2)).eval()
    batch = make_random_batch(25, 0) if device.type == "cpu" else make_random_batch(4000, 0, 900)

    def compute_gradients():
        gradients = torch.autograd.grad(network(batch).sin().sum(), list(network.parameters()))
        return torch.cat([gradient.flatten() for gradient in gradients]).cpu()

    expected = compute_gradients()
    use_triton()
    network.to(device)
    batch.to(device)
    actual = compute_gradients()
    assert compute_relative_error(actual, expected) < 1e-3
    assert device.type == "cpu" or torch.equal(compute_gradients(), actual)


def test_normalize_rows_casts_like_layer_norm_under_autocast(device, use_triton):
    if device.type == "cpu":
        pytest.skip("autocast has other rules on the CPU")
    x = torch.randn(5, 8, device=device, dtype=torch.bfloat16)
    with torch.autocast("cuda", torch.bfloat16):
        torch.testing.assert_close(normalize_rows(x), F.layer_norm(x, (8,)))
