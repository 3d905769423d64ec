"""The kernels for layers of 20 units, against the plain algebra."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import mixed_frame
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from whycheck.models.links import softmax
from whycheck.models.network import Network, NetworkModel
from whycheck.tables.encoding import signed_encoding
from whycheck.tables.table import Table


def narrow_network(inputs, depth, classes, rng):
    shapes = list(pairwise([inputs, *[20] * depth, classes]))
    network = Network(
        tuple(rng.normal(size=shape) / 3 for shape in shapes),
        tuple(rng.normal(size=shape[1]) for shape in shapes),
    )
    assert network.in_lanes
    return network


@given(st.integers(1, 45), st.integers(1, 5), st.integers(2, 4), st.integers(0, 100))
@settings(max_examples=60, derandomize=True, deadline=None)
def test_logits_and_gradients_are_the_products_of_the_layers(inputs, depth, classes, count):
    rng = np.random.default_rng(count)
    network = narrow_network(inputs, depth, classes, rng)
    rows, targets = rng.normal(size=(inputs, count)).T, rng.integers(classes, size=count)
    *hidden, logits = network.preactivations(rows)
    np.testing.assert_allclose(network.logits(rows), logits, atol=1e-12)
    jacobian = np.eye(inputs)
    for weights, before in zip(network.weights, hidden, strict=False):
        jacobian = jacobian @ weights * (before > 0)[:, None]
    expected = (jacobian @ network.weights[-1])[np.arange(count), :, targets]
    np.testing.assert_allclose(network.gradient(rows, targets), expected, atol=1e-12)


def test_a_row_of_codes_gets_its_inputs_logits_to_the_bit_wherever_it_stands():
    table = Table.from_frame(*mixed_frame(101))
    encoding, rng = signed_encoding(table, table.codes), np.random.default_rng(0)
    network = narrow_network(9, 5, 3, rng)
    model, order = NetworkModel.of(network, encoding), rng.permutation(101)
    found = model.predict(table.codes, "logit")
    expected = network.preactivations(encoding.transform(table.codes))[-1]
    np.testing.assert_allclose(found, expected, atol=1e-12)
    assert (model.predict(table.codes[order], "logit") == found[order]).all()
    sums = encoding.transform(table.codes) @ network.weights[0]
    np.testing.assert_allclose(model.from_sums(sums, "logit"), expected, atol=1e-12)


def test_the_softmax_of_two_classes_keeps_the_smallest_probabilities():
    logits = np.random.default_rng(0).normal(size=(50, 2)) * np.logspace(-3, 2.3, 50)[:, None]
    np.testing.assert_allclose(softmax(logits, 2), special.softmax(logits / 2, axis=1), rtol=1e-13)


def test_what_the_kernels_cannot_take_is_not_passed_over():
    network = narrow_network(3, 2, 2, np.random.default_rng(0))
    assert np.isnan(network.logits(np.array([[0, np.nan, 1]]))).all()
    with pytest.raises(ValueError, match="reshape"):
        network.logits(np.zeros((2, 4)))
    with pytest.raises(IndexError):
        network.gradient(np.zeros((1, 3)), np.array([2]))
