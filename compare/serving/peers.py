"""Starts one Python server on loopback: peers.py SERVER PORT MODEL WORKERS BATCH.

Batching is on and logging is off. The servers' workers import this file again, so each server's
classes exist only when it is the one chosen, and the arguments travel in the environment.
"""

import base64
import json
import os
import socket
import sys
from typing import Any

import numpy as np
import onnxruntime as ort

SERVER, PORT, MODEL, WORKERS, BATCH = json.loads(os.environ.setdefault("PEER", json.dumps(sys.argv[1:])))
WORKERS, BATCH = int(WORKERS), int(BATCH)
HOST = "127.0.0.1"
WAIT_MS = 1


def session(path: str) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options)


def rank(model: ort.InferenceSession, rows: list[bytes]) -> np.ndarray:
    return model.run(None, {"x": np.frombuffer(b"".join(rows), np.float32).reshape(len(rows), -1)})[0]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


if SERVER.startswith("mosec"):
    import mosec
    import orjson

    class Ranker(mosec.Worker):
        def __init__(self) -> None:
            self.model = session(MODEL)

        def deserialize(self, data: bytes) -> bytes:
            return data

        def serialize(self, data: np.ndarray) -> bytes:
            return data.tobytes()

        def forward(self, data: list[bytes]) -> list[np.ndarray]:
            return list(rank(self.model, data))

    class Embedder(mosec.Worker):
        def __init__(self) -> None:
            from tokenizers import Tokenizer

            self.model = session(f"{MODEL}/model.onnx")
            self.tokenizer = Tokenizer.from_file(f"{MODEL}/tokenizer.json")
            self.tokenizer.enable_truncation(256)
            self.tokenizer.enable_padding()

        def deserialize(self, data: bytes) -> str:
            return orjson.loads(data)["input"]

        def serialize(self, data: np.ndarray) -> bytes:
            return orjson.dumps({"data": [{"embedding": base64.b64encode(data.tobytes()).decode()}]})

        def forward(self, data: str | list[str]) -> np.ndarray | list[np.ndarray]:
            encodings = self.tokenizer.encode_batch([data] if BATCH == 1 else data)
            ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])
            tokens = self.model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
            sums = np.einsum("btd,bt->bd", tokens, mask.astype(np.float32))
            vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
            return vectors[0] if BATCH == 1 else list(vectors)

    def main() -> None:
        sys.argv[1:] = ["--address", HOST, "--port", PORT, "--log-level", "error", "--timeout", "60000", "--path", f"mosec-{PORT}"]
        worker, route = (Ranker, "/inference") if SERVER == "mosec" else (Embedder, "/v1/embeddings")
        server = mosec.Server()
        server.append_worker(worker, num=WORKERS, max_batch_size=BATCH, max_wait_time=WAIT_MS, route=route)
        server.run()

elif SERVER == "litserve":
    import litserve

    class Ranker(litserve.LitAPI):
        def setup(self, device: str) -> None:
            self.model = session(MODEL)

        def decode_request(self, request):  # LitServe would validate against an annotation.
            return base64.b64decode(request["x"])

        def batch(self, inputs: list[bytes]) -> list[bytes]:
            return inputs

        def predict(self, x: list[bytes]) -> list[list[float]]:
            return rank(self.model, x).tolist()

    def main() -> None:
        api = Ranker(max_batch_size=BATCH, batch_timeout=WAIT_MS / 1000)
        server = litserve.LitServer(api, accelerator="cpu", workers_per_device=WORKERS, fast_queue=True)
        server.run(host=HOST, port=PORT, log_level="error", generate_client_file=False)

elif SERVER == "mlserver":
    import mlserver
    from mlserver.codecs import NumpyCodec
    from mlserver.types import InferenceRequest, InferenceResponse

    class Ranker(mlserver.MLModel):
        async def load(self) -> bool:
            self.model = session(MODEL)
            return True

        async def predict(self, payload: InferenceRequest) -> InferenceResponse:
            y = self.model.run(None, {"x": NumpyCodec.decode_input(payload.inputs[0])})[0]
            return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", y)])

    def main() -> None:
        files: dict[str, dict[str, Any]] = {
            # One worker is fastest in the server's own process.
            "settings.json": dict(host=HOST, http_port=int(PORT), grpc_port=free_port(), metrics_endpoint=None, debug=False,
                                  parallel_workers=WORKERS if WORKERS > 1 else 0, gzip_enabled=False),
            "model-settings.json": dict(name="ranker", implementation="peers.Ranker", max_batch_size=BATCH, max_batch_time=WAIT_MS / 1000),
        }
        for name, settings in files.items():
            with open(name, "w") as file:
                json.dump(settings, file)
        os.execl(os.path.join(os.path.dirname(sys.executable), "mlserver"), "mlserver", "start", ".")

elif SERVER == "infinity":

    def main() -> None:
        # Its warm-up and its graph rewriting are off, since they would lengthen its start.
        os.chdir(MODEL)  # It finds a folder's ONNX file only from there.
        os.execl(os.path.join(os.path.dirname(sys.executable), "infinity_emb"), "infinity_emb", "v2", "--host", HOST, "--port", PORT,
                 "--model-id", ".", "--served-model-name", "minilm", "--engine", "optimum", "--device", "cpu", "--url-prefix", "/v1",
                 "--batch-size", str(BATCH), "--pooling-method", "mean", "--no-model-warmup", "--onnx-disable-optimize",
                 "--no-bettertransformer", "--log-level", "error")


if __name__ == "__main__":
    main()
