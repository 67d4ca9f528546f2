"""A reference for attention over ranges: float64 attention with a dense mask."""

import torch


def build_dense_mask(ranges, num_keys):
    """Return whether each query row attends to each key row, shape `[Nq, Nk]`."""
    start, stop, query_order, key_order = ranges
    position = torch.arange(num_keys, device=start.device)
    mask = (position >= start[:, None]) & (position < stop[:, None])
    if query_order is not None:
        mask = mask[query_order.argsort()]
    return mask if key_order is None else mask[:, key_order.argsort()]


def compute_dense_attention(q, k, v, ranges):
    """Compute differentiable float64 attention, shape `[Nq, H, D]`. An empty range gives zeros."""
    mask = build_dense_mask(ranges, len(k))
    has_keys = mask.any(1, keepdim=True)
    scores = torch.einsum("ihd,jhd->hij", q.double(), k.double()) / q.size(2) ** 0.5
    weights = scores.masked_fill(~mask & has_keys, -torch.inf).softmax(-1) * has_keys
    return torch.einsum("hij,jhd->ihd", weights, v.double())


def compute_relative_error(actual, expected):
    """Return the largest absolute difference, divided by the largest magnitude in `expected`."""
    if not expected.numel():
        return 0.0
    max_difference = (actual.double() - expected).detach().abs().max()
    return float(max_difference / expected.detach().abs().max().clamp(1e-30))
