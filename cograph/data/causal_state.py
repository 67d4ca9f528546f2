"""The state that causal layers carry from one part of a sequence to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from cograph.errors import InputError


@dataclass(frozen=True, eq=False)
class CausalState:
    """All that a causal model needs of the earlier points of `num_graphs` graphs.

    A model returns one with `output_final_state=True`, and continues from one as `initial_state`. It is never
    modified, so it can be continued several times. Its size is bounded if the neighbourhoods are.

    Attributes:
        num_graphs: The number of graphs.
        tensors: The state of each layer, with rows that are sorted by graph. A graph with no history has
            zeros, or no rows.
        row_counts: For each tensor whose graphs differ in their number of rows, those `[num_graphs]` numbers.

    Example:
        >>> from cograph import to_graph
        >>> from cograph.nn import CoFormer
        >>> from cograph.transforms import TimeGraph
        >>> encoder = CoFormer(num_variates=2, hidden_channels=16, heads=2, num_layers=1).eval()
        >>> add_rule = TimeGraph(k=8, intra_k=8, causal=True)
        >>> past = add_rule(to_graph(time=[0.0, 0.5], variate=[0, 1], value=[0.3, -1.2]))
        >>> _, state = encoder(past, output_final_state=True)
        >>> new = add_rule(to_graph(time=[2.0], variate=[0], value=[0.8]))
        >>> encoder(new, initial_state=state).shape
        torch.Size([1, 48])
    """

    num_graphs: int
    tensors: dict[str, Tensor]
    row_counts: dict[str, Tensor]

    @classmethod
    def concatenate(cls, states: Sequence[Self | None]) -> Self | None:
        """Join the states of one model into that of a batch.

        Args:
            states: The states, in the order of the batch. None stands for one graph with no history.

        Returns:
            The state of all their graphs, or None if none has a history.

        Raises:
            InputError: If the states have different tensors.
        """
        template = next((state for state in states if state is not None), None)
        if template is None or len(states) == 1:
            return template
        empty_state = template._create_empty() if None in states else template
        parts = [empty_state if state is None else state for state in states]
        if any(part.tensors.keys() != template.tensors.keys() for part in parts):
            raise InputError("states must be of one model, but they have different tensors.")
        return cls(
            sum(part.num_graphs for part in parts),
            {key: torch.cat([part.tensors[key] for part in parts]) for key in template.tensors},
            {key: torch.cat([part.row_counts[key] for part in parts]) for key in template.row_counts},
        )

    def select(self, index: Sequence[int] | Tensor) -> Self:
        """Return a copy of the state of the graphs at `index`, in that order."""
        graph_index = torch.as_tensor(index, dtype=torch.long)
        tensors = {}
        row_counts = {}
        rows_by_counts = {}  # the layers of one relation share their `row_counts`
        for key, tensor in self.tensors.items():
            graph_index = graph_index.to(tensor.device)
            counts = self.row_counts.get(key)
            if counts is None:
                by_graph = tensor.unflatten(0, (self.num_graphs, -1))
                tensors[key] = by_graph.index_select(0, graph_index).flatten(0, 1)
                continue
            if id(counts) not in rows_by_counts:
                selected_counts = counts.index_select(0, graph_index)
                stop = counts.cumsum(0).index_select(0, graph_index)
                rows_by_counts[id(counts)] = selected_counts, expand_row_spans(stop, selected_counts)
            row_counts[key], rows = rows_by_counts[id(counts)]
            tensors[key] = tensor.index_select(0, rows)
        return type(self)(len(graph_index), tensors, row_counts)

    def detach(self) -> Self:
        """Return the state without its autograd history, for truncated backpropagation through time."""
        tensors = {key: tensor.detach() for key, tensor in self.tensors.items()}
        return type(self)(self.num_graphs, tensors, self.row_counts)

    def to(self, device: torch.device | str) -> Self:
        """Return the state on `device`."""
        return type(self)(
            self.num_graphs,
            {key: tensor.to(device) for key, tensor in self.tensors.items()},
            {key: counts.to(device) for key, counts in self.row_counts.items()},
        )

    @property
    def nbytes(self) -> int:
        """The size of `tensors` in bytes."""
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def _create_empty(self) -> Self:
        """Return the state of one graph with no history."""
        tensors = {}
        for key, tensor in self.tensors.items():
            row_count = 0 if key in self.row_counts else tensor.size(0) // self.num_graphs
            tensors[key] = tensor.new_zeros(row_count, *tensor.shape[1:])
        return type(self)(1, tensors, {key: counts.new_zeros(1) for key, counts in self.row_counts.items()})

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_graphs={self.num_graphs}, nbytes={self.nbytes})"


def expand_row_spans(stop: Tensor, counts: Tensor) -> Tensor:
    """Return the concatenation of the `counts[i]` rows before `stop[i]`, over all `i`."""
    shift = torch.repeat_interleave(stop - counts.cumsum(0), counts)
    return shift + torch.arange(shift.size(0), device=shift.device)
