"""The recipe: access to its settings, validation, overrides and round trips."""

import json
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cograph import InputError
from cograph.config import PRESETS, EncoderConfig, GraphConfig, Recipe
from cograph.config.recipe import SECTIONS

DEFAULT = PRESETS["default"]
TASKS = ["classifier", "regressor", "forecaster"]

# At least one setting of each section, and of each type.
OVERRIDES = st.fixed_dictionaries(
    {},
    optional={
        "k": st.integers(1, 100),
        "radius": st.none() | st.floats(0, 1e9),
        "causal": st.booleans(),
        "scaling": st.sampled_from(["standard", "rank", "robust"]),
        "num_layers": st.integers(0, 8),
        "readout": st.sampled_from(["summaries", "moments", "queries"]),
        "drop_points": st.floats(0, 1),
        "max_epochs": st.none() | st.integers(1, 100),
        "learning_rate": st.floats(1e-9, 1) | st.just(1),
    },
)
VARIANTS = st.lists(OVERRIDES | st.lists(OVERRIDES, min_size=1, max_size=2), max_size=3)


def test_setting_names_are_unique_across_sections():
    names = [name for section in SECTIONS.values() for name in section.model_fields]
    assert len(names) == len(set(names))
    assert not set(names) & set(Recipe.model_fields)


def test_flat_and_nested_access_give_the_same_value():
    for section_name in SECTIONS:
        for name, value in getattr(DEFAULT, section_name):
            assert getattr(DEFAULT, name) == value
    with pytest.raises(AttributeError, match="jiter"):
        _ = DEFAULT.jiter


def test_flat_and_nested_arguments_give_the_same_recipe():
    nested = Recipe(graph=GraphConfig(k=8), encoder=EncoderConfig(inter=False))
    assert Recipe(k=8, inter=False) == nested
    assert nested != Recipe()


def test_flat_argument_overrides_one_setting_of_a_section():
    recipe = Recipe(graph=GraphConfig(k=8, causal=True), k=4)
    assert recipe.graph == GraphConfig(k=4, causal=True)


def test_numpy_scalars_become_python_scalars():
    recipe = Recipe(k=np.int64(8), dropout=np.float32(0.5), causal=np.True_)
    assert [type(value) for value in (recipe.k, recipe.dropout, recipe.causal)] == [int, float, bool]


@pytest.mark.parametrize("create_recipe", [Recipe, DEFAULT.replace], ids=["constructor", "replace"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scaling", "rnak"),
        ("readout", "slot"),
        ("sampling_strategy", "none"),
        ("inter", "no"),
        ("dropout", 1.5),
        ("dropout", float("nan")),
        ("weight_decay", -1),
        ("num_layers", 1.5),
        ("networks", 0),
        ("k", True),
        ("learning_rate", 0),
    ],
)
def test_invalid_value_raises_an_error_that_names_setting_and_value(create_recipe, name, value):
    with pytest.raises(InputError, match=rf"^{name} must .*; got {re.escape(repr(value))}\.$"):
        create_recipe(**{name: value})


@pytest.mark.parametrize("create_config", [Recipe, DEFAULT.replace, GraphConfig])
def test_unknown_setting_raises_an_error_that_names_it(create_config):
    with pytest.raises(InputError, match="has no setting 'jiter'"):
        create_config(jiter=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_channels": 8, "heads": 3}, r"hidden_channels \(8\) must be a multiple of heads \(3\)"),
        ({"use_encoder": False, "readout": "slots"}, "readout='slots' needs an encoder"),
    ],
)
def test_conflicting_settings_raise_an_error(settings, message):
    with pytest.raises(InputError, match=message):
        Recipe(**settings)


def test_recipe_and_its_sections_are_immutable():
    recipe = Recipe()
    for config, name, value in [
        (recipe, "k", 5),
        (recipe, "graph", GraphConfig(k=5)),
        (recipe.graph, "k", 5),
    ]:
        with pytest.raises(ValueError, match="frozen"):
            setattr(config, name, value)
    assert recipe == Recipe()


def test_replace_does_not_modify_the_original():
    before = json.dumps(DEFAULT.get_settings())
    DEFAULT.replace(drop_points=0.123, readout="moments").resolve_task("regressor")
    assert json.dumps(DEFAULT.get_settings()) == before


def test_equal_recipes_are_one_set_element():
    assert len({DEFAULT, DEFAULT.replace(), DEFAULT.replace(learning_rate=0.5), Recipe()}) == 3


@pytest.mark.parametrize("preset", PRESETS)
def test_pickle_preserves_a_recipe_with_cached_members(preset):
    recipe = PRESETS[preset].replace()
    expected_members = recipe.member_recipes
    restored = pickle.loads(pickle.dumps(recipe))
    assert restored == PRESETS[preset]
    assert hash(restored) == hash(recipe)
    assert restored.member_recipes == expected_members


@given(OVERRIDES, VARIANTS, st.dictionaries(st.sampled_from(TASKS), OVERRIDES))
def test_settings_round_trip_through_json(overrides, member_overrides, task_overrides):
    recipe = Recipe(**overrides, networks=4, member_overrides=member_overrides, task_overrides=task_overrides)
    settings = recipe.get_settings()
    assert {name: settings[name] for name in overrides} == overrides
    assert Recipe(**settings) == recipe
    restored = Recipe(**json.loads(json.dumps(settings)))
    assert restored == recipe
    assert hash(restored) == hash(recipe)
    assert json.dumps(restored.get_settings()) == json.dumps(settings)


def test_default_preset_has_the_same_members_after_a_json_round_trip():
    restored = Recipe(**json.loads(json.dumps(DEFAULT.get_settings())))
    expected = DEFAULT.resolve_task("regressor").member_recipes
    assert restored.resolve_task("regressor").member_recipes == expected


@pytest.mark.parametrize("task", TASKS)
def test_replace_keeps_the_other_overrides_of_each_task(task):
    assert DEFAULT.replace().resolve_task(task) == DEFAULT.resolve_task(task)
    assert DEFAULT.replace(k=5).resolve_task(task) == DEFAULT.resolve_task(task).replace(k=5)


@pytest.mark.parametrize("task", TASKS)
def test_replace_applies_to_every_task_and_member(task):
    members = DEFAULT.replace(drop_points=0.123, num_layers=3).resolve_task(task).member_recipes
    assert {(member.drop_points, member.num_layers) for member in members} == {(0.123, 3)}


def test_members_cycle_through_the_variants():
    recipe = Recipe(networks=3, member_overrides=[{"heads": 2}, {"heads": 4}])
    assert [member.heads for member in recipe.member_recipes] == [2, 4, 2]


def test_variant_that_is_a_list_advances_in_each_round():
    recipe = Recipe(networks=5, member_overrides=[[{"heads": 1}, {"heads": 2}], {"heads": 4}])
    assert [member.heads for member in recipe.member_recipes] == [1, 4, 2, 4, 1]


@pytest.mark.parametrize("task", ["forecaster", "imputer"])
def test_self_supervised_tasks_do_not_inherit_the_augmentation(task):
    for member in DEFAULT.resolve_task(task).member_recipes:
        assert (member.drop_points, member.drop_variates, member.drop_time, member.crop) == (0, 0, 0, 0)


INEFFECTIVE_SETTINGS = [
    ({"task_overrides": {"regresor": {}}}, "^task_overrides has no task 'regresor'.*'regressor'"),
    ({"task_overrides": {"imputer": {"jiter": 1}}}, r"^In task_overrides\['imputer'\].*no setting 'jiter'"),
    ({"member_overrides": [{}, [{}, {"jiter": 1}]]}, "^In member_overrides.*no setting 'jiter'"),
    (
        {"task_overrides": {"imputer": {"member_overrides": [{"jiter": 1}]}}},
        "'imputer'.*member_overrides.*'jiter'",
    ),
    ({"measurement_layers": 0}, "^measurement_layers must be at least 1; got 0"),
    ({"member_overrides": [{"measurement_layers": 0}]}, "^In member_overrides: measurement_layers must"),
]


@pytest.mark.parametrize("create_recipe", [Recipe, DEFAULT.replace], ids=["constructor", "replace"])
@pytest.mark.parametrize(("settings", "message"), INEFFECTIVE_SETTINGS)
def test_ineffective_setting_raises_an_error_that_names_it(create_recipe, settings, message):
    with pytest.raises(InputError, match=message):
        create_recipe(**settings)


@pytest.mark.parametrize("settings", [settings for settings, _ in INEFFECTIVE_SETTINGS])
def test_stored_recipe_may_have_an_ineffective_setting(settings):
    recipe = Recipe.from_stored(settings)
    assert len(recipe.resolve_task("classifier").replace(k=3).member_recipes) == 1
    assert pickle.loads(pickle.dumps(recipe)) == recipe
