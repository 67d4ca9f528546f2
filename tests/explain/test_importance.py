"""The global importance of inputs."""

import numpy as np
import pytest
from planted import get_fitted_model
from timed_models import get_timed_model

from cograph import InputError
from cograph.explain import importance
from cograph.report import plot_importance


def test_planted_variate_ranks_first_by_either_method(monkeypatch):
    model, data = get_fitted_model("binary")
    table = model.compute_importance(data[:6])
    assert list(table) == ["target", "kind", "variate", "importance", "explained"]
    assert set(table.loc[table["kind"] == "static", "variate"]) == {"age", "ward"}
    assert table["variate"][0] == "$x$"
    assert plot_importance(table).axes[0].get_yticklabels()[0].get_text() == "$x$"

    monkeypatch.setattr(importance, "GRADIENT_PASS_COUNT", 1)
    gradient_table = model.compute_importance(data[:6])
    contributions = model.explain(data[:6]).query("variate == '$x$'").groupby("id")["contribution"].sum()
    assert gradient_table["variate"][0] == "$x$"
    assert gradient_table["importance"][0] == pytest.approx(contributions.abs().mean(), rel=0.02)
    assert table["importance"][0] == pytest.approx(gradient_table["importance"][0], rel=0.25)


def test_each_target_is_ranked_in_its_own_unit():
    model, data = get_fitted_model("regression")
    table = model.compute_importance(data[:4])
    maxima = table.groupby("target")["importance"].max()
    assert maxima["cost"] > 100 * maxima["days"]
    selected = model.compute_importance(data[:4], "days")
    np.testing.assert_allclose(selected["importance"], table.query("target == 'days'")["importance"])


def test_timeline_has_the_mean_importance_of_its_queries():
    model, data = get_timed_model("risk")
    queries = data.queries.iloc[[5, 20]]
    table = model.compute_importance(data, queries=queries).set_index("variate")["importance"]
    first, second = (
        model.compute_importance(data, queries=queries.iloc[[row]]).set_index("variate")["importance"]
        for row in (0, 1)
    )
    assert table.index[0] == "a"
    np.testing.assert_allclose(table, ((first + second) / 2)[table.index], atol=1e-4)


@pytest.mark.parametrize(("count", "arguments"), [(0, {}), (2, {"sample_size": 0}), (2, {"output": "other"})])
def test_invalid_arguments_are_rejected(count, arguments):
    model, data = get_fitted_model("binary")
    with pytest.raises(InputError):
        model.compute_importance(data[:count], **arguments)
