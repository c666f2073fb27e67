"""Calls a server with KServe's client. The arguments are those of with_triton.py."""

import asyncio
import json
import sys
from pathlib import Path


async def main(url, key, case):
    import httpx
    import numpy as np
    from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
    from kserve.protocol.infer_type import RequestedOutput

    headers = {"Authorization": f"Bearer {key}"}
    X, expected = np.array(case["X"]), case["predictions"]

    async def infer(rows, binary, **options):
        tensor = InferInput("input-0", list(rows.shape), "FP64")
        tensor.set_data_from_numpy(rows, binary_data=binary)
        reply = await client.infer(
            url, InferRequest("risk", [tensor], **options), "risk", {**headers}
        )
        return {output.name: output.as_numpy() for output in reply.outputs}

    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        assert await client.is_server_live(url) is True
        assert await client.is_server_ready(url) is True
        assert await client.is_model_ready(url, "risk", headers)
        assert not await client.is_model_ready(url, "none", headers)
        for binary in (True, False):
            outputs = await infer(X, binary, parameters={"binary_data_output": binary})
            assert outputs["probabilities"].tolist() == expected["probabilities"]
            assert outputs["status"].tolist() == expected["diagnostics"]["status"]
            assert outputs["classes"].tolist() == expected["classes"]
            wanted = [RequestedOutput("probability", {"binary_data": binary})]
            outputs = await infer(X, binary, request_outputs=wanted)
            assert list(outputs) == ["probability"]
            assert outputs["probability"].tolist() == expected["probability"]
        age = InferInput("age", [3], "FP64")
        age.set_data_from_numpy(np.array(case["columns"]["age"], float))
        for binary in (True, False):
            plan = InferInput("plan", [3], "BYTES")
            plan.set_data_from_numpy(np.array(case["columns"]["plan"], object), binary)
            request = InferRequest("churn", [plan, age], parameters={"content_type": "pd"})
            reply = await client.infer(url, request, "churn", {**headers})
            outputs = {output.name: output.as_numpy().tolist() for output in reply.outputs}
            assert outputs["probability"] == case["churn"]["probability"]
            assert outputs["unseen"] == [0, 0, 1]
        try:
            await infer(X[:, :2], False)
        except httpx.HTTPStatusError as error:
            assert str(error).startswith("X has rows of 2 cells"), error
        else:
            raise AssertionError("the request was answered")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:3], json.loads(Path(sys.argv[3]).read_text())))
