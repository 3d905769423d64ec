import numpy as np
import pandas as pd
import pytest
from helpers import (
    FunctionModel,
    boolean_frame,
    explain,
    make_case,
    mixed_frame,
    random_network,
    shapley_by_definition,
)
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from whycheck._arrays import distinct_rows, packed
from whycheck.games.cache import PredictionCache
from whycheck.games.kmeans import kmeans
from whycheck.games.queries import distinct_mixes


@pytest.mark.parametrize("features", [5, 18, 40, 70], ids=["filled", "lazy", "hashed", "by pair"])
def test_mixed_rows_equal_their_definition_in_every_kind_of_domain(features):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((60, features)) < 0.2).add_prefix("f")
    network = random_network(features, classes=3)
    case = make_case(network, frame, slice(0, 12))
    background, weights = case.training[20:24], np.array([0.1, 0.2, 0.3, 0.4])
    masks, targets = rng.random((50, features)) < 0.5, rng.integers(3, size=12)
    found = case.queries.mixed(case.rows, targets, masks, background, weights, "probability")
    for row, target, values in zip(case.rows, targets, found, strict=True):
        inputs = [2.0 * np.where(masks, row, other) - 1 for other in background]
        expected = weights @ [network.probabilities(each)[:, target] for each in inputs]
        np.testing.assert_allclose(values, expected, atol=1e-12)


def test_each_pair_gets_its_own_distinct_mixes_also_after_one_that_differs_alike():
    rng = np.random.default_rng(0)
    differs, masks = (rng.random((4, 70)) < 0.05).repeat(3, axis=0), rng.random((50, 70)) < 0.5
    rows = rng.integers(9, size=differs.shape, dtype=np.int32)
    others, (words, bits) = rows + differs, (packed(a).view(np.int64) for a in (masks, differs))
    mixes, places = distinct_mixes(masks, words, rows, others, bits)
    assert (mixes[places] == np.where(masks, rows[:, None], others[:, None])).all()
    assert len(mixes) == len(np.unique(mixes, axis=0))


@pytest.mark.parametrize("features", [8, 18, 30])
def test_explainers_together_ask_about_each_distinct_row_once(features):
    frame = pd.DataFrame(np.random.default_rng(0).random((200, features)) < 0.5).add_prefix("f")
    model = FunctionModel(lambda x: x[:, 0] * x[:, 1])
    case = make_case(model, frame, slice(0, 5))
    model.log.clear()
    for name in ("lime", "kernel_shap(samples=300)", "minimal_flips", "kernel_shap(samples=400)"):
        explain(name, case)
    asked = np.concatenate(model.log)
    assert len(np.unique(asked, axis=0)) == len(asked) < case.queries.log.count


@pytest.mark.parametrize("name", ["lime", "kernel_shap", "exact_shapley", "minimal_flips"])
def test_the_model_sees_no_impossible_row(name):
    frame, groups = mixed_frame()
    model = FunctionModel(lambda x: x[:, 0] + x[:, 5] - 0.5)
    explain(name, make_case(model, frame, slice(0, 10), groups=groups))
    asked = np.concatenate(model.log)
    assert ((asked[:, :3] == 1).sum(axis=1) == 1).all()
    assert set(asked[:, [0, 1, 2, 7, 8]].ravel()) == {-1, 1}
    assert set(map(tuple, asked[:, 3:5])) <= set(map(tuple, frame[["x", "y0"]].to_numpy()))


@given(st.lists(st.lists(st.integers(0, 999), max_size=40), max_size=5))
def test_a_cache_that_overflows_still_answers_rightly(requests):
    memory = PredictionCache(
        lambda codes: codes @ [[100], [10], [1]], np.array([10] * 3), 1, max_values=16
    )
    for keys in requests:
        assert memory.look_up(np.array(keys, dtype=np.int64)).ravel().tolist() == keys


def test_a_model_that_raises_leaves_no_false_answer_behind():
    model = FunctionModel(lambda x: x[:, 0])
    case = make_case(model, boolean_frame(3), slice(None))
    model.function = lambda x: 1 / 0
    with pytest.raises(ZeroDivisionError):
        case.queries.at(case.rows)
    model.function = lambda x: x[:, 0]
    np.testing.assert_array_equal(case.queries.at(case.rows)[:, 1], case.inputs[:, 0])


@given(st.integers(0, 99), st.sampled_from([1, 3, 64, 130]), st.sampled_from([bool, int]))
def test_distinct_rows_equal_numpy(seed, width, dtype):
    rng = np.random.default_rng(seed)
    rows = (rng.random((40, width)) < 1 / (width + 1)).astype(dtype)
    first, kinds = distinct_rows(rows)
    np.testing.assert_array_equal(first, np.sort(np.unique(rows, axis=0, return_index=True)[1]))
    np.testing.assert_array_equal(rows[first][kinds], rows)


@pytest.mark.parametrize("output", ["probability", "logit"])
def test_exact_shapley_pair_by_pair_equals_the_definition(output):
    frame, groups = mixed_frame()
    network = random_network(frame.shape[1], classes=3)
    case = make_case(network, frame, slice(0, 3), groups=groups)
    assert not case.queries.tabulated
    found, background = explain(f"exact_shapley(output={output})", case), case.background(20)
    ask = network.logits if output == "logit" else network.probabilities
    for row, target, values in zip(case.rows, case.targets, found, strict=True):

        def worth(present, row=row, target=target):
            mixed = np.where(np.isin(np.arange(len(row)), list(present)), row, background.rows)
            return background.weights @ ask(case.queries.encoding.transform(mixed))[:, target]

        np.testing.assert_allclose(values, shapley_by_definition(worth, len(row)), atol=1e-12)


@pytest.mark.parametrize("points", [boolean_frame(10), mixed_frame()[0]], ids=["cube", "mixed"])
def test_kmeans_is_a_fixed_point_and_as_tight_as_scikit_learns(points):
    points = points.to_numpy(dtype=float)
    centres, clusters = kmeans(points, 20, np.random.default_rng(0))
    distances = ((points[:, None] - centres) ** 2).sum(axis=2)
    np.testing.assert_allclose(distances[np.arange(len(points)), clusters], distances.min(axis=1))
    np.testing.assert_allclose(pd.DataFrame(points).groupby(clusters).mean(), centres, atol=0.01)
    peer = KMeans(20, n_init=10, random_state=0).fit(points)
    assert distances.min(axis=1).sum() == pytest.approx(peer.inertia_, rel=0.02)


def test_kmeans_takes_fewer_distinct_points_than_centres():
    centres, clusters = kmeans(np.arange(30.0)[:, None] % 3, 5, np.random.default_rng(0))
    np.testing.assert_allclose(centres[clusters, 0], np.arange(30) % 3, atol=1e-12)
