"""Calls an ortlane worker from Python, by request and by durable job.

    pip install nats-py numpy
    python client.py nats://127.0.0.1:4222 NAME '{"x": [[1, 2, 3, 4]]}'

It sends tensors of numbers or strings. It also reads sequences, as lists, and maps, as dicts,
so a ZipMap's output is a list of dicts. integrations/nats/doc.go has the whole format.
"""

import asyncio
import io
import json
import math
import re
import sys
import uuid
from typing import Any, Union

import nats
import numpy as np
from nats.aio.client import Client
from nats.aio.msg import Msg
from numpy.typing import NDArray

Array = NDArray[Any]
Value = Union[Array, list["Value"], dict[Any, Any], None]

DTYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "COMPLEX64": "<c8", "COMPLEX128": "<c16", "BYTES": "O"}
DTYPES |= {f"{name}{8 * size}": f"<{kind}{size}" for name, kind in [("INT", "i"), ("UINT", "u")] for size in (1, 2, 4, 8)}
DATATYPES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def subject_root(name: str) -> str:
    return "ortlane.v1." + re.sub(rb"[^A-Za-z0-9_-]", lambda match: b"=%02x" % match[0][0], name.encode()).decode()


def dtype_of(datatype: str) -> str:
    if datatype not in DTYPES:
        raise TypeError(f"NumPy has no type for {datatype}")
    return DTYPES[datatype]


def encode_tensor(array: Array) -> tuple[str, bytes]:
    if array.dtype.kind not in "OU":
        return DATATYPES[array.dtype], array.tobytes()
    texts = [text.encode() for text in array.flat]
    return "BYTES", b"".join(len(text).to_bytes(4, "little") + text for text in texts)


def encode(arrays: dict[str, Array]) -> tuple[dict[str, str], bytes]:
    inputs, bodies = [], []
    for name, array in arrays.items():
        datatype, body = encode_tensor(array)
        inputs.append({"name": name, "datatype": datatype, "shape": array.shape, "parameters": {"binary_data_size": len(body)}})
        bodies.append(body)
    head = json.dumps({"inputs": inputs}).encode()
    headers = {"Ortlane-Version": "1", "Inference-Header-Content-Length": str(len(head))}
    return headers, head + b"".join(bodies)


def read_tensor(spec: dict[str, Any], body: io.BytesIO) -> Array:
    shape = spec["shape"] or []
    if spec["datatype"] != "BYTES":
        return np.frombuffer(body.read(spec["parameters"]["binary_data_size"]), dtype_of(spec["datatype"])).reshape(shape)
    texts = [body.read(int.from_bytes(body.read(4), "little")).decode() for _ in range(math.prod(shape))]
    return np.array(texts, object).reshape(shape)


def read_value(spec: dict[str, Any], body: io.BytesIO) -> Value:
    if spec["datatype"] == "NONE":
        return None
    if spec["datatype"] == "SEQUENCE":
        return [read_value(item, body) for item in spec.get("items", [])]
    if spec["datatype"] == "MAP":
        keys, values = [read_tensor(item, body).tolist() for item in spec["items"]]
        return dict(zip(keys, values))
    return read_tensor(spec, body)


def decode(msg: Msg) -> dict[str, Value]:
    headers, body = msg.headers or {}, io.BytesIO(msg.data)
    head = json.loads(body.read(int(headers.get("Inference-Header-Content-Length", -1))))
    if "Ortlane-Error" in headers:
        raise RuntimeError(f"{headers['Ortlane-Error']}: {head['error']}")
    return {spec["name"]: read_value(spec, body) for spec in head["outputs"]}


async def request(nc: Client, root: str, arrays: dict[str, Array], timeout: float = 5) -> dict[str, Value]:
    headers, body = encode(arrays)
    headers["Ortlane-Timeout-Ms"] = str(int(timeout * 1000))
    return decode(await nc.request(f"{root}.infer", body, timeout, headers=headers))


async def job(nc: Client, root: str, arrays: dict[str, Array], timeout: float = 60) -> dict[str, Value]:
    job_id = uuid.uuid4().hex
    headers, body = encode(arrays)
    headers["Nats-Msg-Id"] = job_id
    done = await nc.subscribe(f"{root}.done.{job_id}", max_msgs=1)
    await nc.jetstream().publish(f"{root}.jobs.{job_id}", body, headers=headers)
    return decode(await done.next_msg(timeout))  # After a time-out, look the result up in its stream.


async def main(url: str, name: str, values: str) -> None:
    root = subject_root(name)
    async with await nats.connect(url) as nc:
        model = json.loads((await nc.request(f"{root}.metadata", timeout=5)).data)
        datatypes = {spec["name"]: spec["datatype"] for spec in model["inputs"]}
        arrays = {key: np.array(value, dtype_of(datatypes[key])) for key, value in json.loads(values).items()}
        for call in (request, job):
            outputs = await call(nc, root, arrays)
            print(call.__name__, json.dumps(outputs, default=np.ndarray.tolist))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
