import io

import numpy as np
import pytest
from sklearn.base import clone

from tests.core.test_estimators import EACH, FRAME, Y, answers
from tests.service.running import expect


@pytest.mark.setups("folder")
@pytest.mark.parametrize("estimator", EACH, ids=repr)
def test_a_saved_estimator_gives_the_same_answers_in_the_service(server, name, estimator):
    y = (Y == "ill").astype(int)
    estimator = clone(estimator).fit(FRAME, y)
    estimator.save(saved := io.BytesIO())
    operation = "predict" if hasattr(estimator, "predict") else "project"
    operation = "impute" if estimator.kind == "dineof" else operation
    # The outcome's column may stay in a file, as it may after a fit by the service.
    table = FRAME.join(y) if estimator.__sklearn_tags__().target_tags.required else FRAME

    expect(201, server.http.post(f"/v1/models/{name}/artifacts", content=saved.getvalue()))
    reply = server.http.post(
        f"/v1/models/{name}/{operation}",
        content=table.iloc[:, ::-1].to_csv(index=False),
        headers={"Content-Type": "text/csv", "Accept": "application/x-npy"},
    )

    assert np.array_equal(np.load(io.BytesIO(reply.content)), answers(estimator, FRAME))
