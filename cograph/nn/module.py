"""The base class of composite modules."""

from typing import Any

import torch
from torch_geometric.nn.inits import reset


class Module(torch.nn.Module):
    """A module that has PyG's `reset_parameters` and loads the state dicts of every release."""

    def reset_parameters(self) -> None:
        """Reset the parameters of all submodules."""
        for child in self.children():
            reset(child)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Migrate the keys of renamed submodules and buffers, and then load as `torch.nn.Module` does."""
        from cograph.compat.weights import migrate_state_dict  # only loading may import compat

        class_names = [base.__name__ for base in type(self).__mro__]
        attribute_names = {*self._modules, *self._parameters, *self._buffers}
        migrated = migrate_state_dict(state_dict, prefix, class_names, attribute_names)
        # In place, because torch loads the submodules from this dict next. It is a copy of the caller's.
        state_dict.clear()
        state_dict.update(migrated)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
