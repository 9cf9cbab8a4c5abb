"""Calls a server with KServe's clients. The arguments are its HTTP and gRPC addresses."""

import asyncio
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

ROW = np.array([[1, -2]], np.float32)


def request(binary: bool) -> InferRequest:
    x = InferInput("x", [1, 2], "FP32")
    x.set_data_from_numpy(ROW, binary_data=binary)
    return InferRequest("ranker", [x], request_id="a", parameters={"binary_data_output": binary})


async def main(url: str, grpc_address: str) -> None:
    rest, grpc = InferenceRESTClient(RESTConfig(protocol="v2")), InferenceGRPCClient(grpc_address)
    assert await rest.is_server_live(url) and await rest.is_server_ready(url)
    assert await rest.is_model_ready(url, "ranker") and not await rest.is_model_ready(url, "none")
    assert await grpc.is_server_live() and await grpc.is_server_ready() and await grpc.is_model_ready("ranker")
    for binary in (False, True):
        over_rest, over_grpc = await rest.infer(url, request(binary), "ranker"), await grpc.infer(request(binary))
        assert over_grpc.model_version == "2"  # The REST client does not read it.
        for response in (over_rest, over_grpc):
            assert response.id == "a"
            np.testing.assert_array_equal(response.outputs[0].as_numpy(), -ROW)
    await rest.close()
    await grpc.close()


asyncio.run(main(f"http://{sys.argv[1]}", sys.argv[2]))
