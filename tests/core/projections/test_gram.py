import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from chartwise.projections.gram import prepared_gram


@given(st.integers(1, 700), st.integers(1, 20))
def test_equals_the_matrix_product_at_any_edge_of_a_block(n_rows, n_columns):
    generator = np.random.default_rng(0)
    Y, (offset, inverse_scale) = (generator.random((n, n_columns)) for n in (n_rows, 2))
    Z = (Y - offset) * inverse_scale
    np.testing.assert_allclose(prepared_gram(Y, offset, inverse_scale), Z.T @ Z, atol=1e-11)
