"""Calls a server with tritonclient. The arguments are its HTTP and gRPC addresses."""

import queue
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import tritonclient.grpc as grpc
import tritonclient.http as http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ROW = np.array([[1, -2]], np.float32)
ONE = np.ones((1, 1), np.float32)


def inputs(protocol: ModuleType, array: np.ndarray, **options: bool) -> list[Any]:
    x = protocol.InferInput("x", list(array.shape), np_to_triton_dtype(array.dtype))
    x.set_data_from_numpy(array, **options)
    return [x]


def refused(call: Callable[[], object], *statuses: str) -> None:
    try:
        call()
    except InferenceServerException as error:
        assert error.status() in statuses and error.message(), error
    else:
        raise AssertionError("it was not refused")


def samples() -> list[np.ndarray]:
    whole = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
    real = [np.dtype(f"f{size}") for size in (2, 4, 8)]
    return [
        *(np.array([[np.iinfo(t).min, np.iinfo(t).max]], t) for t in whole),
        *(np.array([[0.1, np.finfo(t).max], [np.nan, -np.inf]], t) for t in real),
        np.array([[True, False]]),
        np.array([[b"", "é\n".encode()]], object),
    ]


def both(protocol: ModuleType, client: Any) -> None:
    as_dict = {"as_json": True} if protocol is grpc else {}
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("ranker") and not client.is_model_ready("none")
    assert client.get_server_metadata(**as_dict)["name"] == "ortlane"
    assert client.get_model_metadata("ranker", **as_dict)["versions"] == ["1", "2"]
    config = client.get_model_config("ranker", **as_dict)
    assert config.get("config", config)["input"][0]["data_type"] == "TYPE_FP32"

    for array in samples():
        result = client.infer(np_to_triton_dtype(array.dtype), inputs(protocol, array))
        np.testing.assert_array_equal(result.as_numpy("y"), array, strict=True)
    for version, answered, want in [("", "2", -ROW), ("1", "1", abs(ROW))]:
        result = client.infer("ranker", inputs(protocol, ROW), version, request_id="a", priority=1, timeout=10**7)
        response = result.get_response(**as_dict)
        assert (response["model_version"], response["id"]) == (answered, "a")
        np.testing.assert_array_equal(result.as_numpy("y"), want)
    for algorithm in ("gzip", "deflate"):
        option = "compression_algorithm" if protocol is grpc else "request_compression_algorithm"
        many = np.tile(ROW, (1000, 1))
        np.testing.assert_array_equal(client.infer("ranker", inputs(protocol, many), **{option: algorithm}).as_numpy("y"), -many)

    for step in range(1, 4):
        for name in (7, "7"):
            result = client.infer("total", inputs(protocol, ONE), sequence_id=name, sequence_start=step == 1, sequence_end=step == 3)
            assert result.as_numpy("y").item() == step
    refused(lambda: client.infer("total", inputs(protocol, ONE), sequence_id=7), "400", "StatusCode.INVALID_ARGUMENT")
    refused(lambda: client.infer("ranker", inputs(protocol, ONE)), "400", "StatusCode.INVALID_ARGUMENT")
    refused(lambda: client.infer("none", inputs(protocol, ROW)), "404", "StatusCode.NOT_FOUND")

    client.unload_model("ranker")
    assert not client.is_model_ready("ranker") and "UNAVAILABLE" in str(client.get_model_repository_index())
    refused(lambda: client.load_model("ranker", config="{}"), "400", "StatusCode.INVALID_ARGUMENT")
    client.load_model("ranker")
    assert client.is_model_ready("ranker")


def json_tensors(client: http.InferenceServerClient) -> None:
    outputs = [http.InferRequestedOutput("y", binary_data=False)]
    for array in samples():
        if array.dtype not in (np.float16, object):  # The client sends no FP16 as JSON, and gives str for bytes.
            result = client.infer(np_to_triton_dtype(array.dtype), inputs(http, array, binary_data=False), outputs=outputs)
            np.testing.assert_array_equal(result.as_numpy("y"), array, strict=True)


def stream(client: grpc.InferenceServerClient) -> None:
    answers: queue.Queue[Any] = queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result))
    client.async_stream_infer("none", inputs(grpc, ONE))
    assert isinstance(answers.get(timeout=30), InferenceServerException)
    for step in range(1, 101):
        client.async_stream_infer("total", inputs(grpc, ONE), sequence_id=1, sequence_start=step == 1, sequence_end=step == 100)
    assert [answers.get(timeout=30).as_numpy("y").item() for _ in range(100)] == list(range(1, 101))
    client.stop_stream()


with http.InferenceServerClient(sys.argv[1]) as over_http, grpc.InferenceServerClient(sys.argv[2]) as over_grpc:
    json_tensors(over_http)
    both(http, over_http)
    both(grpc, over_grpc)
    stream(over_grpc)
