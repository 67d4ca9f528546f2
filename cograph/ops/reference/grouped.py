"""The grouped linear layer as one batched matrix product."""

import torch
from torch import Tensor

_BLOCK_SIZE = 128  # rows that use one copy of their group's weights


def grouped_linear_reference(x: Tensor, weight: Tensor, bias: Tensor, group: Tensor) -> Tensor:
    """Compute `grouped_linear` by padding each group to whole blocks of rows and multiplying all blocks.

    No shape depends on the values in `group`, so the host never synchronises with the device.
    """
    num_rows, in_channels = x.shape
    num_groups = weight.size(0)
    num_blocks = num_rows // _BLOCK_SIZE + num_groups  # an upper bound

    sorted_group, order = group.sort(stable=True)
    group_ptr = torch.searchsorted(sorted_group, torch.arange(num_groups + 1, device=x.device))
    block_counts = (group_ptr.diff() + _BLOCK_SIZE - 1) // _BLOCK_SIZE
    block_stops = block_counts.cumsum(0)
    group_shift = (block_stops - block_counts) * _BLOCK_SIZE - group_ptr[:-1]
    sorted_padded_index = torch.arange(num_rows, device=x.device) + group_shift.index_select(0, sorted_group)
    padded_index = order.scatter(0, order, sorted_padded_index)
    block_group = torch.searchsorted(block_stops, torch.arange(num_blocks, device=x.device), right=True)
    block_group = block_group.clamp(max=num_groups - 1)

    padded = x.new_zeros(num_blocks * _BLOCK_SIZE, in_channels).index_copy(0, padded_index, x)
    blocks = padded.view(num_blocks, _BLOCK_SIZE, in_channels)
    out = torch.baddbmm(
        bias.index_select(0, block_group)[:, None], blocks, weight.index_select(0, block_group)
    )
    return out.flatten(0, 1).index_select(0, padded_index)
