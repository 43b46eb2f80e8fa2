"""Functions that change the size of an axis."""

import numpy as np
import pytest
import scipy.special

import jact

X = np.random.default_rng(0).normal(size=(4, 6, 2)).astype(np.float32)


@pytest.mark.parametrize(
    ("layout", "gate", "value"),
    [
        ("gate_first", [0, 1, 2], [3, 4, 5]),
        ("gate_last", [3, 4, 5], [0, 1, 2]),
        ("interleaved", [0, 2, 4], [1, 3, 5]),
    ],
)
def test_split_gate_selects_indices_by_layout(layout, gate, value):
    np.testing.assert_array_equal(jact.split_gate(X, layout, axis=-2), (X[:, gate], X[:, value]))


def test_glu_gates_with_the_second_half():
    np.testing.assert_allclose(jact.glu(X, 0), X[:2] * scipy.special.expit(X[2:]), rtol=1e-6)


def test_crelu_concatenates_positive_and_negative_parts():
    np.testing.assert_array_equal(jact.crelu(X, 1), np.hstack([X.clip(0), (-X).clip(0)]))


def test_crelu_of_unsigned_integers_does_not_wrap():
    np.testing.assert_array_equal(jact.crelu(np.array([3], np.uint8)), [3, 0])


def test_maxout_reduces_adjacent_elements():
    expected = np.stack([X[:, :3].max(1), X[:, 3:].max(1)], 1)
    np.testing.assert_array_equal(jact.maxout(X, 3, axis=1), expected)
