"""A brute-force neighbour search that follows the definition directly."""

import torch


def find_neighbors_brute_force(time, variate, batch, tolerance, rule):
    """Return the intra and inter relations as `[N, N]` masks of whether target `i` attends to source `j`.

    The arguments are those of `cograph.ops.find_neighbors`.
    """
    intra, inter = torch.zeros(2, len(time), len(time), dtype=torch.bool)
    for i in range(len(time)):
        k, radius, intra_k, causal = rule[batch[i]].tolist()
        candidates = batch == batch[i]
        rounding_error = 8 * torch.finfo(torch.float64).eps * float(time[candidates].abs().max())
        max_tie = max(float(tolerance[batch[i]]), rounding_error)
        if causal:
            candidates &= time - time[i] <= max_tie
        distance = (time - time[i]).abs()
        if radius >= 0:
            inter[i] = candidates & (distance <= radius + max_tie)
        else:
            inter[i] = _select_nearest(distance, candidates, int(k), max_tie)
        intra_candidates = candidates & (variate == variate[i])
        intra[i] = _select_nearest(distance, intra_candidates, int(intra_k) or len(time), max_tie)
    return intra, inter


def _select_nearest(distance, candidates, k, tolerance):
    kth_distance = distance[candidates].sort().values[:k][-1]
    return candidates & (distance <= kth_distance + tolerance)


def edges_to_mask(edge_index, num_points):
    """Convert `edge_index` to an `[N, N]` mask of whether target `i` attends to source `j`."""
    source, target = edge_index
    mask = torch.zeros(num_points, num_points, dtype=torch.bool)
    mask[target, source] = True
    return mask
