"""Capture of a function of a batch as CUDA graphs, on a stream with its own random number generator.

A small step launches about a thousand kernels, and Python takes longer to launch each than the GPU to run it.
A graph launches them all in one call. All but `DeviceStream.capture_graph` also runs on the CPU, for tests.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.errors import warn
from cograph.loader.flat_batch import BatchLayout, FlatBatch

MAX_GRAPHS = 12  # of one function; batches with further layouts run eagerly
MAX_QUEUED_CALLS = 3  # the host stays this close to the device, so that its clock and progress are right
# Atomic additions change the rounding between runs, and the optimizers amplify that in small gradients.
RELATIVE_TOLERANCE = 0.1
ABSOLUTE_TOLERANCE = 1e-6

Replay = Callable[[], Tensor]
TensorGroups = dict[str, list[Tensor]]


class DeviceStream:
    """A stream with its own generator, since concurrent graphs would overwrite the seed of a shared one."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device)
        self.uses_graphs = True
        self._device_module: Any = torch.get_device_module(device)
        self._stream = self._device_module.Stream()
        self._events: deque[Any] = deque()
        self._graphs: list[torch.cuda.CUDAGraph] = []  # a memory pool lives only as long as its graphs

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make operations use this stream and this generator."""
        with self._device_module.stream(self._stream), _replace_default_generator(self.generator):
            yield

    def seed_generator(self, seed: int) -> None:
        """Seed the generator of this stream, which must be active."""
        _get_default_generator(self.device).manual_seed(seed)

    def limit_queue(self) -> None:
        """Mark the end of a call, and wait until at most `MAX_QUEUED_CALLS` calls are unfinished."""
        event = self._device_module.Event()
        event.record()
        self._events.append(event)
        if len(self._events) > MAX_QUEUED_CALLS:
            self._events.popleft().synchronize()

    def capture_graph(self, function: Callable[[], Tensor]) -> Replay:
        """Record the kernels of `function` without running them, and return a function that runs them.

        The graphs of a stream share their memory, so a result is valid only until the next replay of any.
        """
        memory_pool = self._graphs[0].pool() if self._graphs else None
        graph = torch.cuda.CUDAGraph()
        self._graphs.append(graph)
        # `torch.cuda.graph` would also wait for all streams, and free their cached memory.
        graph.capture_begin(memory_pool, capture_error_mode="thread_local")
        try:
            output = function()
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        graph.capture_end()

        def replay_graph() -> Tensor:
            graph.replay()
            return output

        return replay_graph

    def disable_graphs(self, reason: str, generator_state: Tensor) -> None:
        """Warn, and continue with a new generator, because a failed capture leaves the old one unusable."""
        self.uses_graphs = False
        if self.device.type == "cuda":
            self.generator = torch.Generator(self.device).set_state(generator_state)
            _get_default_generator(self.device).graphsafe_set_state(self.generator)
        warn(f"Training continues without CUDA graphs, which is slower, because {reason}.")

    def release_graphs(self) -> None:
        """Wait for the stream, and free its graphs."""
        if self._graphs:
            self._stream.synchronize()
            self._graphs.clear()


class _Graph(NamedTuple):
    input_buffer: Tensor
    replay: Replay


class CapturedFunction:
    """Runs `function` eagerly for the first batch of a layout, and as a graph for later ones.

    Each graph is compared once with an eager call. If they differ or capture fails, there is a warning, and
    all further calls on the stream are eager.

    Args:
        function: Maps a batch on the device to a tensor.
        stream: The stream, which must be active during each call.
        get_state: Returns the tensors that `function` updates in place, in groups of similar magnitude.
    """

    def __init__(
        self,
        function: Callable[[HeteroData], Tensor],
        stream: DeviceStream,
        get_state: Callable[[], TensorGroups] = dict,
    ) -> None:
        self.function = function
        self.stream = stream
        self.get_state = get_state
        self.graphs: dict[BatchLayout, _Graph] = {}
        self._seen_layouts: set[BatchLayout] = set()

    def __call__(self, batch: FlatBatch) -> Tensor:
        """Return the result for `batch`, which is valid until the next call on the stream."""
        self.stream.limit_queue()
        if batch.has_static_shapes and self.stream.uses_graphs:
            graph = self.graphs.get(batch.layout)
            if graph is not None:
                graph.input_buffer.copy_(batch.buffer, non_blocking=True)
                return graph.replay()
            # The first call compiles kernels and creates the optimizer's state, which capture cannot do.
            if batch.layout in self._seen_layouts and len(self.graphs) < MAX_GRAPHS:
                return self._capture_and_check(batch)
            self._seen_layouts.add(batch.layout)
        return self.function(batch.to_graph(self.stream.device))

    def _capture_and_check(self, batch: FlatBatch) -> Tensor:
        """Capture the graph of `batch`, and replay it. Then undo that, and return an eager call's result."""
        input_buffer = batch.buffer.to(self.stream.device, non_blocking=True, copy=True)
        inputs = batch.layout.view_buffer(input_buffer)
        state = self.get_state()
        initial_values = _flatten_groups(state)
        generator = _get_default_generator(self.stream.device)
        generator_state = generator.get_state()
        try:
            replay = self.stream.capture_graph(lambda: self.function(inputs))
        except RuntimeError as error:
            cause, _, _ = str(error).partition("\n")
            self.stream.disable_graphs(f"capture failed ({cause})", generator_state)
            return self.function(inputs)
        self.graphs[batch.layout] = _Graph(input_buffer, replay)

        actual_values = _flatten_groups({"result": [replay()]} | state)
        _restore_groups(state, initial_values)
        generator.set_state(generator_state)
        result = self.function(inputs)
        for name, expected in _flatten_groups({"result": [result]} | state).items():
            change = _compute_distance(expected, initial_values.get(name, torch.zeros_like(expected)))
            difference = _compute_distance(expected, actual_values[name])
            if difference > RELATIVE_TOLERANCE * change + ABSOLUTE_TOLERANCE:
                reason = f"a graph and an eager call differ by {difference:.2g} in {name!r}"
                self.stream.disable_graphs(reason, generator.get_state())
                break
        return result


def _get_default_generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


@contextmanager
def _replace_default_generator(generator: torch.Generator) -> Iterator[None]:
    default_generator = _get_default_generator(generator.device)
    if generator.device.type == "cuda":
        previous_generator = default_generator.graphsafe_get_state()
        default_generator.graphsafe_set_state(generator)  # both now share one state
        try:
            yield
        finally:
            default_generator.graphsafe_set_state(previous_generator)
    else:
        with torch.random.fork_rng([]):
            default_generator.set_state(generator.get_state())
            yield
            generator.set_state(default_generator.get_state())


@torch.no_grad()
def _flatten_groups(groups: TensorGroups) -> dict[str, Tensor]:
    """Return a float64 copy of each nonempty group, as one vector."""
    return {
        name: torch.cat([tensor.flatten().double() for tensor in tensors])
        for name, tensors in groups.items()
        if tensors
    }


@torch.no_grad()
def _restore_groups(groups: TensorGroups, vectors: dict[str, Tensor]) -> None:
    for name, vector in vectors.items():
        sizes = [tensor.numel() for tensor in groups[name]]
        for tensor, values in zip(groups[name], vector.split(sizes), strict=True):
            tensor.copy_(values.view_as(tensor))


def _compute_distance(first: Tensor, second: Tensor) -> float:
    """Return the Euclidean distance, in which a value that is not finite counts as 0."""
    return float(torch.dist(first.nan_to_num(0, 0, 0), second.nan_to_num(0, 0, 0)))
