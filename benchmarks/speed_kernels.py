"""Kernel ablations: the time of a training step with each kernel, and with torch's operators instead."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

import cograph
from benchmarks import speed_layers, speed_scale
from benchmarks.steps import build_paper_model, make_ensemble_step, make_training_step
from benchmarks.timing import time_functions
from cograph.ops.grouped import grouped_linear_reference


class Ablation(NamedTuple):
    """The training steps that use a kernel, and the patches that disable it."""

    steps: tuple[str, ...]
    patches: dict[str, Any]


def _return_false(x: Tensor) -> bool:
    return False


def _apply_torch_grouped_linear(x: Tensor, weight: Tensor, bias: Tensor, group: Tensor) -> Tensor:
    """Use the faster torch method: one batched product for small groups, or one product for each group."""
    if x.numel() * weight.size(2) < 2**19 * len(weight):
        return grouped_linear_reference(x, weight, bias, group)
    order = group.argsort(stable=True)
    group_inputs = x.index_select(0, order).split(group.bincount(minlength=len(weight)).tolist())
    out = torch.cat(list(map(torch.addmm, bias, group_inputs, weight)))
    return torch.empty_like(out).index_copy_(0, order, out)


_GROUPED_LINEAR_PATCH = {"cograph.nn.embedding.grouped_linear": _apply_torch_grouped_linear}
ABLATIONS = {
    "Products, grouped or dense": Ablation(
        ("default", "paper"), _GROUPED_LINEAR_PATCH | {"cograph.ops.linear.can_use_kernel": _return_false}
    ),
    "Products, grouped only": Ablation(("default", "paper"), _GROUPED_LINEAR_PATCH),
    "Normalisation": Ablation(
        ("default", "paper", "paper, bfloat16", "long"),
        {"cograph.ops.normalize.can_use_kernel": _return_false},
    ),
    "Dropout": Ablation(("default", "paper"), {"cograph.ops.seeded_dropout.can_use_kernel": _return_false}),
    "Convolution": Ablation(("default",), {"cograph.ops.convolution.can_use_kernel": _return_false}),
    "Huge pages": Ablation(("long",), {"cograph.ops.memory._MIN_HUGE_PAGE_BYTES": torch.inf}),
}


def time_kernel_ablations(data_directory: Path) -> Iterator[dict]:
    """Yield minimum step times, because timing noise is as large as some of the differences."""
    step_factories = {
        "default": partial(_make_default_step, data_directory),
        "paper": partial(_make_paper_step, data_directory, "float32"),
        "paper, bfloat16": partial(_make_paper_step, data_directory, "bfloat16"),
        "long": _make_long_step,
    }
    for step_name, make_step in step_factories.items():
        step = make_step()
        rounds = 4 if step_name in ("default", "paper, bfloat16") else 2
        for kernel, ablation in ABLATIONS.items():
            if step_name not in ablation.steps:
                continue
            functions = {"with s": step, "without s": partial(_run_patched, step, ablation.patches)}
            timings = time_functions(functions, rounds, repeats=2)
            seconds = {name: timing.fastest for name, timing in timings.items()}
            yield {"kernel": kernel, "step": step_name} | seconds


def _run_patched(step: Callable[[], None], patches: dict[str, Any]) -> None:
    with ExitStack() as stack:
        for target, replacement in patches.items():
            stack.enter_context(patch(target, replacement))
        step()


def _make_default_step(data_directory: Path) -> Callable[[], None]:
    """Return a step of each network of the default preset, on one full batch of P12 stays."""
    data = speed_layers.load_observations("P12", data_directory)
    model = cograph.CoFormerClassifier(max_epochs=1, verbose=False).fit(data[:128])
    batch = model.to_batch(data[data.sizes.cumsum() <= model.recipe_.batch_points])
    return make_ensemble_step(model.network_, batch)


def _make_paper_step(data_directory: Path, dtype: str) -> Callable[[], None]:
    model = build_paper_model(len(speed_layers.load_observations("P12", data_directory).variates))
    return make_training_step(model, speed_layers.build_batch("P12", data_directory), dtype)


def _make_long_step() -> Callable[[], None]:
    model = speed_scale.fit_one_epoch(speed_scale.ATTENTION_ONLY_RECIPE)
    return make_training_step(model.network_, speed_scale.build_long_batch(model, 300_000))
