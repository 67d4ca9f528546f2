"""Initialisation of a fit from the encoders and the scaling of a pretrained model."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from cograph.config import Overrides, Recipe
from cograph.data import Observations
from cograph.diagnostics.new_data import find_data_issues, raise_on_unit_mismatch
from cograph.errors import InputError, format_names, warn
from cograph.inference.model import FittedModel
from cograph.model_selection.training_digest import TrainingDigest, find_trained_rows
from cograph.nn import CoFormerPredictor
from cograph.nn.builders import get_members
from cograph.preprocessing import Preprocessor
from cograph.preprocessing.feature_encoder import FeatureEncoder
from cograph.preprocessing.static_encoder import StaticEncoder
from cograph.tasks import SupervisedTask
from cograph.training.initializer import Initializer

MAX_INHERITED_DIGESTS = 4  # so that a model that is refitted regularly does not grow without limit


class PretrainedEncoder(NamedTuple):
    """The encoder of one member of the source's ensemble."""

    member_index: int
    architecture: Overrides
    module: Any  # of the class that `architecture` names


class PretrainedInitializer(Initializer):
    """Copies from the model `source`, which it never changes. Variates are matched by name."""

    def __init__(self, source: FittedModel[Any]) -> None:
        self.source = source
        members = enumerate(zip(source.recipe.member_recipes, get_members(source.network), strict=True))
        self.encoders = [
            PretrainedEncoder(index, _get_architecture(recipe), member.encoder)
            for index, (recipe, member) in members
            if member.encoder is not None
        ]
        if not self.encoders:
            raise InputError("The model in start_from has no encoder. Fit one with a recipe that has.")

    def get_source_recipe(self) -> Recipe:
        """Return the source's recipe."""
        return self.source.recipe

    def adapt_recipe(self, recipe: Recipe, overrides: Overrides) -> Recipe:
        """Return `recipe` with the source's scaling and encoder sizes, which `overrides` must match."""
        architectures = [source.architecture for source in self.encoders]
        if not any(member.encoder.use_encoder for member in recipe.member_recipes):
            raise InputError("No network of this recipe has an encoder to start from. Leave out start_from.")
        for name, value in architectures[0].items():
            if name in overrides and all(overrides[name] != other[name] for other in architectures):
                raise InputError(f"The model in start_from has {name}={value}. Leave out {name}.")
        member_overrides = []
        for index, member in enumerate(recipe.member_recipes):
            has_no_match = member.encoder.use_encoder and _get_architecture(member) not in architectures
            member_overrides.append(
                recipe.ensemble.get_overrides(index) | (architectures[0] if has_no_match else {})
            )
        variant_count = min(recipe.ensemble.variant_count, recipe.ensemble.networks)
        variants = [member_overrides[first::variant_count] for first in range(variant_count)]
        return recipe.replace(scaling=self.source.recipe.preprocessing.scaling, member_overrides=variants)

    def create_preprocessor(
        self, fit_preprocessor: Callable[[], Preprocessor], data: Observations, check_units: bool
    ) -> Preprocessor:
        """Fit a preprocessor, with the source's time scale and its scaling of the variates that both have."""
        preprocessor = fit_preprocessor()
        source = self.source.preprocessor
        source_index = self._match_variates(preprocessor)
        if source_index.max() < 0:
            raise InputError(
                f"The model in start_from has the variates {format_names(source.variate_names)}, and the "
                "data has none of those. Variates are matched by name."
            )
        preprocessor.feature_encoder = preprocessor.feature_encoder.adopt_scaling(
            source.feature_encoder, source_index
        )
        source_variates = replace(
            source, static_encoder=StaticEncoder.fit(pd.DataFrame()), feature_encoder=FeatureEncoder()
        )
        differences = list(find_data_issues(source_variates.transform(data), False))
        if check_units:
            raise_on_unit_mismatch(differences)
        # An event or a state has the constant value 1, and a constant variate has no scale to copy.
        has_no_values = preprocessor.is_event & (preprocessor.scaler.center == 1)
        copied = np.flatnonzero((source_index >= 0) & ~source.is_event[source_index] & ~has_no_values)
        scaler = preprocessor.scaler
        scaler.center[copied] = source.scaler.center[source_index[copied]]
        scaler.scale[copied] = source.scaler.scale[source_index[copied]]
        scaler.knots[copied] = source.scaler.knots[source_index[copied]]
        scaler.scores[copied] = source.scaler.scores[source_index[copied]]
        del preprocessor.is_event  # a cached property of the knots
        preprocessor.time_scaler.time_scale = source.time_scaler.time_scale
        return preprocessor

    @torch.no_grad()
    def load_weights(
        self, members: list[CoFormerPredictor], recipe: Recipe, preprocessor: Preprocessor
    ) -> None:
        """Copy encoder weights and buffers. A variate that the source lacks keeps its initial weights."""
        source_index = self._match_variates(preprocessor)
        frozen_variates = np.flatnonzero(
            (source_index >= 0) & ~self.source.preprocessor.is_event[source_index]
        )
        for member, source in zip(members, self._match_encoders(recipe), strict=True):
            if member.encoder is None or source is None:
                continue
            member.encoder.load_pretrained_weights(source.module, torch.from_numpy(source_index))
            if member.encoder.temporal_features:
                member.encoder.temporal_features.frozen_variates = frozen_variates.tolist()

    def get_digests(self, recipe: Recipe) -> list[TrainingDigest]:
        """Return the source's latest digests, as they apply to the members of `recipe`."""
        members = self._match_members(recipe)
        digests = self.source.training_digests[:MAX_INHERITED_DIGESTS]
        return [digest.select_members(members) for digest in digests]

    def find_trained_rows(self, data: Observations, recipe: Recipe) -> np.ndarray:
        """Return the `[members, G]` mask of the rows whose labels each member's encoder was trained on."""
        digests = self.get_digests(recipe)
        if digests:
            return find_trained_rows(digests, data)
        if isinstance(self.source.task, SupervisedTask):
            warn(
                "The model in start_from is from an earlier release, which did not record its training rows. "
                "If it was trained on any of these labels, pass validation= with data that it has not seen."
            )
        return np.zeros((recipe.ensemble.networks, len(data)), bool)

    def get_weight_arrays(self) -> list[np.ndarray]:
        """Return the encoders' weights, for the fingerprint of a checkpoint."""
        return [weight.numpy() for source in self.encoders for weight in source.module.state_dict().values()]

    def _match_members(self, recipe: Recipe) -> list[int | None]:
        """Return the index of the source's member that each member of `recipe` starts from."""
        return [None if source is None else source.member_index for source in self._match_encoders(recipe)]

    def _match_encoders(self, recipe: Recipe) -> list[PretrainedEncoder | None]:
        """Return the encoder that each member starts from, cycling through those of its architecture."""
        use_counts: Counter[tuple[Any, ...]] = Counter()
        matches: list[PretrainedEncoder | None] = []
        for member in recipe.member_recipes:
            architecture = _get_architecture(member)
            candidates = [source for source in self.encoders if source.architecture == architecture]
            if member.encoder.use_encoder and candidates:
                key = tuple(architecture.values())
                matches.append(candidates[use_counts[key] % len(candidates)])
                use_counts[key] += 1
            else:
                matches.append(None)
        return matches

    def _match_variates(self, preprocessor: Preprocessor) -> np.ndarray:
        """Return the `[V]` index in the source of each variate or state, or -1."""
        index_by_key = {key: index for index, key in enumerate(_get_variate_keys(self.source.preprocessor))}
        return np.array([index_by_key.get(key, -1) for key in _get_variate_keys(preprocessor)])


def _get_variate_keys(preprocessor: Preprocessor) -> list[tuple[str, str | None]]:
    return list(zip(map(str, preprocessor.variates), preprocessor.states, strict=True))


def _get_architecture(recipe: Recipe) -> Overrides:
    """Return the settings that determine the shapes and the meaning of an encoder's weights."""
    return recipe.encoder.model_dump(exclude={"use_encoder", "dropout"})
