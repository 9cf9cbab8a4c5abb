"""Calls an ortlane worker from Python, by request and by durable job.

    pip install nats-py numpy
    python client.py nats://127.0.0.1:4222 NAME '{"x": [[1, 2, 3, 4]]}'

It handles numeric tensors, and names of a-z, 0-9, - and _. docs/scale-out.md has the whole format.
"""

import asyncio
import json
import sys
import uuid

import nats
import numpy as np

DTYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
DTYPES |= {f"{name}{8 * size}": f"<{kind}{size}" for name, kind in [("INT", "i"), ("UINT", "u")] for size in (1, 2, 4, 8)}
DATATYPES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def encode(arrays):
    inputs = [
        {"name": name, "datatype": DATATYPES[a.dtype], "shape": a.shape, "parameters": {"binary_data_size": a.nbytes}}
        for name, a in arrays.items()
    ]
    head = json.dumps({"inputs": inputs}).encode()
    headers = {"Ortlane-Version": "1", "Inference-Header-Content-Length": str(len(head))}
    return headers, head + b"".join(a.tobytes() for a in arrays.values())


def decode(msg):
    at = int(msg.headers.get("Inference-Header-Content-Length", len(msg.data)))
    head = json.loads(msg.data[:at])
    if "Ortlane-Error" in msg.headers:
        raise RuntimeError(f"{msg.headers['Ortlane-Error']}: {head['error']}")
    arrays = {}
    for t in head["outputs"]:
        start, at = at, at + t["parameters"]["binary_data_size"]
        arrays[t["name"]] = np.frombuffer(msg.data[start:at], DTYPES[t["datatype"]]).reshape(t["shape"])
    return arrays


async def request(nc, root, arrays, timeout=5):
    headers, body = encode(arrays)
    headers["Ortlane-Timeout-Ms"] = str(int(timeout * 1000))
    return decode(await nc.request(f"{root}.infer", body, timeout, headers=headers))


async def job(nc, root, arrays, timeout=60):
    job_id = uuid.uuid4().hex
    headers, body = encode(arrays)
    headers["Nats-Msg-Id"] = job_id
    done = await nc.subscribe(f"{root}.done.{job_id}", max_msgs=1)
    await nc.jetstream().publish(f"{root}.jobs.{job_id}", body, headers=headers)
    return decode(await done.next_msg(timeout))  # After a time-out, look the result up in its stream.


async def main(url, name, values):
    root, values = f"ortlane.v1.{name}", json.loads(values)
    async with await nats.connect(url) as nc:
        model = json.loads((await nc.request(f"{root}.metadata", timeout=5)).data)
        dtypes = {t["name"]: DTYPES[t["datatype"]] for t in model["inputs"]}
        arrays = {key: np.array(value, dtypes[key]) for key, value in values.items()}
        for call in (request, job):
            outputs = await call(nc, root, arrays)
            print(call.__name__, json.dumps({key: a.tolist() for key, a in outputs.items()}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
