"""Classifiers and regressors with the directional network."""

import numpy as np
import pytest
import torch
from fitting import make_classifier, make_regressor
from torch_geometric.explain import AttentionExplainer, Explainer
from torch_geometric.utils import scatter

import cograph
from cograph import Observations
from cograph.data import INTER, INTRA
from cograph.datasets import simulate
from cograph.estimators import PRESETS
from cograph.estimators.explaining import explainer_model
from cograph.nn import BranchReadout, CoFormer, DirectionalCoFormer
from cograph.nn.builders import get_members

PRESET = "directional"
SHORT_RECIPE = PRESETS[PRESET].replace(networks=1, min_steps=80, max_data_passes=0)
DATA = simulate(24, num_variates=3, num_points=50)


@pytest.fixture(scope="module")
def model():
    return make_classifier(preset=PRESET, networks=2).fit(DATA)


def test_members_share_their_shapes(model):
    first, second = get_members(model.network_)
    assert isinstance(first.encoder, DirectionalCoFormer)
    assert isinstance(first.readout, BranchReadout)
    weights, _ = torch.func.stack_module_state([first, second])
    assert not torch.equal(*weights["encoder.embedding.weight"])


@pytest.mark.parametrize(("series_length", "encoder_class"), [(7, CoFormer), (8, DirectionalCoFormer)])
def test_only_dense_data_gets_the_directional_network(series_length, encoder_class):
    data = Observations.from_dense(np.random.default_rng(0).normal(size=(5, series_length, 2)))
    network, _ = cograph.build_network(data, 2, PRESET)
    assert isinstance(network.encoder, encoder_class)


def test_saved_model_and_explicit_edges_predict_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(DATA), model.predict_proba(DATA))
    loaded.set_params(edges=True)
    np.testing.assert_allclose(loaded.predict_proba(DATA), model.predict_proba(DATA), atol=1e-5)


def test_embedding_has_the_announced_size(model):
    assert model.transform(DATA).shape == (len(DATA), len(model.get_feature_names_out()))


@pytest.mark.slow
def test_explanation_sums_to_the_output(model):
    explanation = model.explain(DATA[:1])
    expected_total = explanation["output"][0] - explanation["baseline"][0]
    assert explanation["contribution"].sum() == pytest.approx(expected_total, abs=1e-4)
    assert abs(explanation["error"][0]) < 0.01


def test_attention_explainer_gives_normalized_weights(model):
    adapter = explainer_model(model, DATA[:1])
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(adapter, AttentionExplainer("mean"), "model", config, edge_mask_type="object")
    masks = explainer(adapter.x_dict, adapter.edge_index_dict).edge_mask_dict
    assert set(masks) == {INTRA, INTER}
    for relation, mask in masks.items():
        _, target = adapter.edge_index_dict[relation]
        np.testing.assert_allclose(scatter(mask, target), 1, atol=1e-5)


@pytest.mark.slow
def test_pretrained_model_keeps_its_architecture(model):
    regressor = make_regressor(preset=PRESET, start_from=model).fit(DATA, DATA.y + 0.5)
    assert isinstance(regressor.network_.encoder, DirectionalCoFormer)
    imputer = cograph.CoFormerImputer(start_from=model, networks=1, max_epochs=1, verbose=False).fit(DATA)
    assert isinstance(imputer.network_.encoder, DirectionalCoFormer)

    source = make_regressor(preset=PRESETS["default"].replace(task_overrides={})).fit(DATA, DATA.y + 0.5)
    classifier = make_classifier(preset=PRESET, start_from=source).fit(DATA)
    assert isinstance(classifier.network_.encoder, CoFormer)
    assert classifier.recipe_.resolve_member(0).readout == "summaries"


@pytest.mark.slow
def test_classifier_learns_a_correlation_between_variates():
    data = simulate(400, num_variates=2, num_points=30)
    model = cograph.CoFormerClassifier(preset=SHORT_RECIPE, verbose=False).fit(data[:300])
    assert model.score(data[300:]) > 0.9


@pytest.mark.slow
def test_regressor_learns_the_time_of_a_peak():
    rng = np.random.default_rng(0)
    peak_time = rng.uniform(5, 25, 300)
    values = np.exp(-((np.arange(30) - peak_time[:, None]) ** 2) / 8) + rng.normal(0, 0.05, (300, 30))
    data = Observations.from_dense(values[:, :, None])
    model = cograph.CoFormerRegressor(preset=SHORT_RECIPE, verbose=False).fit(data[:200], peak_time[:200])
    assert model.score(data[200:], peak_time[200:]) > 0.95
