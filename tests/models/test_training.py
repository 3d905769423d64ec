from copy import deepcopy

import numpy as np
from helpers import boolean_frame
from scipy.special import log_softmax

from whycheck.fitting import training
from whycheck.fitting.training import Adam
from whycheck.studies.bench import fold as learners
from whycheck.studies.bench.datasets import build_datasets
from whycheck.studies.bench.plan import linear_svm_accuracy, plan_bench
from whycheck.studies.bench.settings import BenchSettings

INPUTS = 2.0 * boolean_frame(8).to_numpy() - 1


def test_compiled_steps_equal_adam_on_finite_differences():
    adam = Adam(8, 3, np.random.default_rng(0))
    inputs, labels = np.random.default_rng(1).normal(size=(200, 8)), np.arange(200) % 3
    for biases in adam.network.biases:
        biases += 0.1  # Off the ReLU's corner, where a finite difference means nothing.
    plain = deepcopy(adam.network)
    arrays = plain.weights + plain.biases
    moments = [np.zeros((2, *each.shape)) for each in arrays]
    for step, batch in enumerate([slice(128), slice(128, 200)], start=1):

        def loss(batch=batch):
            logs = log_softmax(plain.preactivations(inputs[batch])[-1], axis=1)
            return -logs[np.arange(len(logs)), labels[batch]].mean()

        gradients = [np.zeros(each.shape) for each in arrays]
        for each, gradient in zip(arrays, gradients, strict=True):
            for position in np.ndindex(each.shape):
                before = loss()
                each[position] += 1e-8
                gradient[position] = (loss() - before) / 1e-8
                each[position] -= 1e-8
        for each, gradient, (mean, square) in zip(arrays, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            each -= 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    adam.learn(inputs, labels, 0.01)
    for found, expected in zip(adam.network.weights + adam.network.biases, arrays, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_network_past_the_gate_is_the_papers_shape_and_right_on_every_row():
    task = plan_bench(BenchSettings.of({"rule": "f1 xor f2", "features": 8})).tasks[0]
    gated = task.train().gated
    assert [len(biases) for biases in gated.model.network.biases] == [20, 20, 20, 20, 20, 2]
    assert gated.facts["epochs"] >= 20
    predicted = gated.model.network.logits(INPUTS).argmax(axis=1)
    np.testing.assert_array_equal(predicted, INPUTS[:, 0] != INPUTS[:, 1])


def test_one_wrong_test_row_fails_the_gate_and_is_never_trained_on(monkeypatch):
    monkeypatch.setitem(learners.ATTEMPTS, "only", 2)
    task = plan_bench(BenchSettings.of({"rule": "f1", "features": 8})).tasks[0]
    task.dataset.gold.labels[0] = 1
    gated = task._pass_gate(np.arange(1, 256))
    assert (gated.model, gated.facts["attempts"], gated.facts["fewest_errors"]) == (None, 2, 1)


def test_focused_training_gives_a_network_on_the_inputs_as_they_came():
    inputs = np.column_stack([np.arange(1000.0, 1200), np.arange(200) % 7])
    labels = (inputs[:, 0] > 1150).astype(int)

    def passes(network):
        return (network.logits(inputs).argmax(axis=1) == labels).all()

    rng = np.random.default_rng(0)
    assert training.train_to_gate(inputs, labels, passes, rng, 3, focused=True).network


def test_folds_are_stratified_cover_each_row_once_and_differ_between_repeats():
    tasks = plan_bench(BenchSettings.of({"suite": "and"})).tasks
    labels = tasks[0].dataset.gold.labels
    tests = [task.split()[1] for task in tasks]
    assert sorted(np.concatenate(tests[:5])) == list(range(4096))
    assert {labels[rows].sum() for rows in tests} == {204, 205}
    assert not set(tasks[0].split()[0]) & set(tests[0])
    assert set(tests[0]) != set(tests[5])


def test_a_linear_svm_separates_the_linear_suite_and_no_nonlinear_rule():
    for dataset in build_datasets(BenchSettings.of({"suite": "linear,xor,nonlinear_4"})):
        assert (linear_svm_accuracy(dataset) == 1) == dataset.name.startswith("linear")
