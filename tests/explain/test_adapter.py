"""`ExplainerModel` with PyG's explainers."""

import numpy as np
import pytest
import torch
from planted import get_fitted_model
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.utils import scatter

import cograph
from cograph.data import INTER, INTRA
from cograph.estimators.explaining import explainer_model
from cograph.explain import ExplainerModel
from cograph.nn import CoFormer, CoFormerPredictor, MeanReadout

MODEL_CONFIG = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}


def run_explainer(adapter, algorithm, **options):
    explainer = Explainer(adapter, algorithm, "model", MODEL_CONFIG, edge_mask_type="object", **options)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return explainer(adapter.x_dict, adapter.edge_index_dict)


def test_adapter_output_matches_the_classifier():
    model, data = get_fitted_model("binary")
    adapter = explainer_model(model, data[:3])
    logits = adapter(adapter.x_dict, adapter.edge_index_dict)
    np.testing.assert_allclose(logits.softmax(1), model.predict_proba(data[:3]), atol=1e-4)


def test_adapter_output_matches_the_regressor():
    model, data = get_fitted_model("regression")
    adapter = explainer_model(model, data[:3])
    actual = adapter(adapter.x_dict, adapter.edge_index_dict)
    np.testing.assert_allclose(actual, model.predict(data[:3]), rtol=1e-4)


def test_adapter_rejects_a_forecaster():
    with pytest.raises(cograph.InputError, match="forecaster"):
        explainer_model(*get_fitted_model("forecast"))


def test_gnn_explainer_learns_masks_for_both_relations_and_does_not_modify_the_model():
    model, data = get_fitted_model("binary")
    adapter = explainer_model(model, data[[1]])
    expected_probabilities = model.predict_proba(data[:2])
    explanation = run_explainer(adapter, GNNExplainer(epochs=3), node_mask_type="object")
    for relation in (INTRA, INTER):
        mask = explanation[relation].edge_mask
        assert mask.shape == (adapter.edge_index_dict[relation].size(1),)
        assert (mask > 0).float().mean() > 0.5  # an edge without a gradient gets zero
    assert explanation["point"].node_mask.shape == (data.sizes[1], 1)
    assert all(parameter.grad is None for parameter in model.network_.parameters())
    np.testing.assert_array_equal(model.predict_proba(data[:2]), expected_probabilities)


@pytest.mark.parametrize("intra", [True, False])
def test_attention_explainer_returns_normalized_weights_for_each_relation(intra):
    encoder = CoFormer(4, 8, heads=2, num_layers=2, intra=intra)
    network = CoFormerPredictor(encoder, MeanReadout(4, encoder.out_channels, 2, 0, 8, 2))
    _, data = get_fitted_model("multiclass")
    adapter = ExplainerModel(network, data[0])
    explanation = run_explainer(adapter, AttentionExplainer("mean"))
    assert set(explanation.edge_mask_dict) == ({INTRA, INTER} if intra else {INTER})
    for relation, mask in explanation.edge_mask_dict.items():
        _, target = adapter.edge_index_dict[relation]
        np.testing.assert_allclose(scatter(mask, target), 1, atol=1e-5)
