"""Predictions, embeddings and batches of a fitted model."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import make_classifier

import cograph

POINT_COLUMNS = ["id", "time", "variate"]


@pytest.mark.parametrize("search", ["sweep", "torch_cluster"])
@pytest.mark.parametrize("neighbor_rule", [{"k": 4}, {"radius": 2.0, "causal": True}])
def test_explicit_edges_match_the_fused_path(small, search, neighbor_rule):
    if search == "torch_cluster":
        pytest.importorskip("torch_cluster")
    explicit_options = {"edges": True, "search": search}
    fused_options = {"edges": False, "search": "sweep"}
    explicit = make_classifier(**neighbor_rule, **explicit_options).fit(small)
    fused = make_classifier(**neighbor_rule).fit(small)
    assert explicit.to_batch(small).edge_types
    assert not fused.to_batch(small).edge_types
    np.testing.assert_allclose(explicit.history_.train_loss, fused.history_.train_loss, atol=1e-3)
    for model, other_options in [(explicit, fused_options), (fused, explicit_options)]:
        expected = model.predict_proba(small)
        actual = model.set_params(**other_options).predict_proba(small)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_transform_returns_an_embedding_for_each_observation(small, small_model):
    embeddings = small_model.transform(small)
    assert len(np.unique(embeddings, axis=0)) == len(small)
    np.testing.assert_allclose(small_model.transform(small[[7, 3]]), embeddings[[7, 3]], atol=1e-5)


def test_transform_returns_an_embedding_for_each_point(small, small_model):
    table = small_model.transform(small, points=True)
    expected_points = small.to_frame()[POINT_COLUMNS]
    pd.testing.assert_frame_equal(table[POINT_COLUMNS], expected_points, check_column_type=False)
    num_channels = small_model.network_.encoder(small_model.to_batch(small)).size(1)
    assert len(table.columns) == len(POINT_COLUMNS) + num_channels


@pytest.mark.parametrize("causal", [True, False])
def test_later_points_change_earlier_embeddings_unless_causal(small, causal):
    model = make_classifier(causal=causal, k=5, max_epochs=1).fit(small)

    def embed_points(events):
        return model.transform(cograph.read(events), points=True).set_index(POINT_COLUMNS)

    events = small.to_frame()
    full = embed_points(events)
    prefix = embed_points(events[events["time"] < 15])
    assert np.allclose(full.loc[prefix.index], prefix, atol=1e-5) == causal


def test_empty_data_gives_empty_results(small, small_model):
    empty_data = small[:0]
    assert small_model.predict_proba(empty_data).shape == (0, 2)
    assert len(small_model.predict(empty_data)) == 0
    assert len(small_model.transform(empty_data, points=True)) == 0


def test_to_batch_returns_the_input_of_the_network(small, small_model):
    with torch.no_grad():
        outputs = small_model.network_(small_model.to_batch(small))
    logits = small_model.model_.task.calibration(outputs.numpy())
    np.testing.assert_allclose(torch.tensor(logits).softmax(1), small_model.predict_proba(small), atol=1e-6)


def test_non_finite_result_raises_an_error_that_names_the_observation(small, small_model):
    model = copy.deepcopy(small_model)
    for weight in model.network_.parameters():
        weight.data.fill_(np.nan)
    with pytest.raises(cograph.InputError, match=r"not finite.*'3'"):
        model.predict(small[3:4])
