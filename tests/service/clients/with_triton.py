"""Calls a server with tritonclient. Arguments: its URL, a key, and a file of rows and answers."""

import json
import sys
from pathlib import Path


def main(url, key, case):
    import numpy as np
    import tritonclient.http as triton
    from tritonclient.utils import InferenceServerException, np_to_triton_dtype

    client = triton.InferenceServerClient(url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {key}"}
    X, expected = np.array(case["X"]), case["predictions"]

    def tensor(name, array, binary=True):
        made = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        return made.set_data_from_numpy(array, binary_data=binary)

    def refusal(*inputs, model="risk", **options):
        try:
            client.infer(model, list(inputs), **{"headers": {**headers}} | options)
        except InferenceServerException as error:
            return error.status(), error.message()
        raise AssertionError("the request was answered")

    assert client.is_server_live() and client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata(headers)["extensions"]
    assert client.is_model_ready("risk", headers={**headers})
    assert client.is_model_ready("risk", "2", headers)
    assert not client.is_model_ready("risk", "3", headers)
    metadata = client.get_model_metadata("risk", headers={**headers})
    assert metadata["versions"] == ["1", "2"]
    assert metadata["inputs"] == [{"name": "X", "datatype": "FP64", "shape": [-1, 3]}]

    for binary in (True, False):
        for compression in (None, "gzip", "deflate"):
            listed = [triton.InferRequestedOutput(o["name"], binary) for o in metadata["outputs"]]
            result = client.infer(
                "risk",
                [tensor("X", X, binary)],
                outputs=listed,
                request_id="r1",
                headers={**headers},  # The client adds to the dict that it is given.
                request_compression_algorithm=compression,
            )
            assert result.get_response()["id"] == "r1"
            assert result.as_numpy("probabilities").tolist() == expected["probabilities"]
            assert result.as_numpy("predicted").astype(str).tolist() == expected["predicted"]
            assert result.as_numpy("fallback").tolist() == expected["diagnostics"]["fallback"]

    ids = np.array([f"ré{row}".encode() for row in range(len(X))], object)
    features = np.array(case["features"][::-1], object)
    result = client.infer(
        "risk",
        [tensor("ids", ids), tensor("X", X[:, ::-1]), tensor("features", features, False)],
        model_version="1",
        parameters={"include": "details"},
        priority=1,
        timeout=1000,
        headers={**headers},
    )
    assert result.as_numpy("probability").tolist() == expected["probability"]
    assert result.as_numpy("ids").tolist() == ids.tolist()
    assert result.as_numpy("radius").shape == (len(X),)

    scores = client.infer("axes", [tensor("X", X.astype(np.float32))], headers={**headers})
    np.testing.assert_allclose(scores.as_numpy("scores"), case["scores"], atol=1e-6)

    for binary in (True, False):
        columns = []
        for each in client.get_model_metadata("churn", headers={**headers})["inputs"]:
            dtype = object if each["datatype"] == "BYTES" else float
            cells = np.array(case["columns"][each["name"]], dtype)
            columns.append(tensor(each["name"], cells, binary))
        result = client.infer("churn", columns, headers={**headers})
        assert result.as_numpy("probability").tolist() == case["churn"]["probability"]
        assert result.as_numpy("unseen").tolist() == [0, 0, 1]

    status, message = refusal(tensor("X", X[:, :2]))
    assert status == "422" and message.startswith("X has rows of 2 cells"), message
    assert refusal(tensor("X", X), model="none") == ("404", "There is no model 'none'.")
    assert refusal(tensor("X", X), headers=None)[0] == "401"


if __name__ == "__main__":
    main(*sys.argv[1:3], json.loads(Path(sys.argv[3]).read_text()))
