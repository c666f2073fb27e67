import io

import numpy as np
import pandas as pd
import pytest

from chartwise_service.codecs import NotAcceptable
from chartwise_service.codecs.media import CSV, NPY
from chartwise_service.registry.fitted import encode_fitted
from tests.examples import EXAMPLES, fit_example


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_array_of_numbers_comes_back_as_a_file_and_the_rest_is_refused(example):
    model = fit_example(example)

    for name, array in model.fitted().items():
        if not isinstance(array, np.ndarray) or array.dtype == object:
            with pytest.raises(NotAcceptable, match="set array to one of"):
                encode_fitted(model, name, NPY)
        elif array.size:
            saved = np.load(io.BytesIO(encode_fitted(model, name, NPY)))
            np.testing.assert_array_equal(saved, array)
            table = pd.read_csv(io.BytesIO(encode_fitted(model, name, CSV)), skip_blank_lines=False)
            np.testing.assert_allclose(table.select_dtypes("number"), array.reshape(len(array), -1))
