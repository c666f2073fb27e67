import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from chartwise.numerics.linalg import centered_gram, leading_eigenpairs


@given(
    st.integers(60, 120),
    st.integers(1, 15),
    st.sampled_from([1, 2, 6]),
    st.sampled_from([0.0, 0.3, 0.95]),
    st.sampled_from([1e-200, 1.0, 1e200]),
)
@example(64, 7, 6, 0.95, 1.0)
def test_finds_the_largest_whatever_their_copies_and_units(size, count, copies, decay, unit):
    spectrum = np.repeat(decay ** np.arange(size), copies)[:size]
    spectrum[-1] = -2.0
    axes = np.linalg.qr(np.random.default_rng(size).normal(size=(size, size)))[0]
    for matrix in np.diag(spectrum), axes * spectrum @ axes.T:
        values, vectors = leading_eigenpairs(matrix * unit, count)
        np.testing.assert_allclose(values / unit, spectrum[:count], atol=1e-12)
        np.testing.assert_allclose(matrix @ vectors, vectors * spectrum[:count], atol=1e-10)
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(count), atol=1e-10)
        np.testing.assert_array_equal(leading_eigenpairs(matrix * unit, count)[1], vectors)


def test_a_lone_repeat_is_found_though_the_rest_converge_at_once():
    for repeated in range(1, 11):
        spectrum = np.r_[np.linspace(1, 0.88, 12), np.linspace(0.01, 0.001, 68)]
        spectrum[repeated] = spectrum[repeated - 1]
        np.testing.assert_allclose(leading_eigenpairs(np.diag(spectrum), 11)[0], spectrum[:11])


@given(st.integers(1, 700), st.integers(1, 20))
def test_equals_the_matrix_product_at_any_edge_of_a_block(n_rows, n_columns):
    Y = np.random.default_rng(0).random((n_rows, n_columns))
    origin, copy = Y[0] / 2, np.empty_like(Y)
    products, sums = centered_gram(Y, origin, copy)
    np.testing.assert_allclose(products, (Y - origin).T @ (Y - origin), atol=1e-11)
    np.testing.assert_allclose(sums, (Y - origin).sum(axis=0), atol=1e-11)
    np.testing.assert_array_equal(copy, Y)


def test_threads_change_no_digit(monkeypatch):
    Y, results = np.random.default_rng(0).random((70_000, 3)), []
    for count in "12":
        monkeypatch.setenv("CHARTWISE_THREADS", count)
        results.append(centered_gram(Y, np.zeros(3))[0])
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], Y.T @ Y)
