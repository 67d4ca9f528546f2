"""Torch modes that count the operators of a step, and reject those that a CUDA graph cannot capture."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class OperatorCounter(TorchDispatchMode):
    """Counts the operators that are not views, and rejects host tensors other than scalar constants."""

    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        assert not any(tensor.is_cpu and tensor.dim() for tensor in tensors), f"{operator} has a host tensor"
        assert not (torch.Tag.nondeterministic_seeded in operator.tags and tensors[-1].is_cpu), operator
        self.count += not operator.is_view
        return result


class HostCopyGuard(TorchFunctionMode):
    """Rejects tensors from Python data, whose copy to the meta device reaches no dispatch mode."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function not in (torch.tensor, torch.Tensor.new_tensor), "a tensor is copied from the host"
        return function(*args, **(kwargs or {}))
