"""Serves one model with onnxruntime or fastembed, under loads that it generates itself.

python.go starts it and describes the messages. Times are nanoseconds from a turn's start.
"""

import asyncio
import collections
import functools
import gc
import json
import math
import os
import pathlib
import shutil
import sys
import tempfile
import time
import traceback
import types
from concurrent.futures import ThreadPoolExecutor
from threading import Condition
from time import perf_counter_ns as clock

import numpy as np
import onnxruntime as ort

try:
    from uvloop import run as run_loop
except ImportError:  # It has no build for Windows.
    run_loop = asyncio.run

FOLDER = pathlib.Path(sys.argv[1])
MODEL = json.loads((FOLDER / "requests.json").read_bytes())
TEXTS = MODEL["Texts"]


def read_requests():
    with open(FOLDER / "requests.bin", "rb") as data:
        return [{i["Name"]: np.fromfile(data, i["Type"], math.prod(i["Shape"])).reshape(i["Shape"]) for i in inputs}
                for inputs in MODEL["Requests"]]


REQUESTS = read_requests()
DISTINCT = len(REQUESTS)
COLUMNS = {name: [request[name] for request in REQUESTS] for name in REQUESTS[0]}
LENGTHS = [array.shape[1] for array in next(iter(COLUMNS.values()))]


@functools.cache
def onnxruntime_engine(threads, spin):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    if not spin:
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(MODEL["Path"], options, providers=["CPUExecutionProvider"])
    names = [session.get_outputs()[0].name]

    def run(batch):
        if len(batch) == 1:
            return session.run(names, REQUESTS[batch[0] % DISTINCT])
        if not TEXTS:
            joined = {name: np.concatenate([column[i % DISTINCT] for i in batch]) for name, column in COLUMNS.items()}
            return session.run(names, joined)[0]
        lengths = [LENGTHS[i % DISTINCT] for i in batch]
        padded = {name: np.zeros((len(batch), max(lengths)), np.int64) for name in COLUMNS}
        for name, column in COLUMNS.items():
            for row, i in enumerate(batch):
                padded[name][row, :lengths[row]] = column[i % DISTINCT]
        return [hidden[:length] for hidden, length in zip(session.run(names, padded)[0], lengths)]

    return run


@functools.cache
def fastembed_engine(threads, _spin):
    from fastembed import TextEmbedding

    folder = pathlib.Path(tempfile.mkdtemp(dir=FOLDER))  # so that it runs the very same model
    shutil.copy(MODEL["Path"], folder / "model.onnx")
    shutil.copy(MODEL["Tokenizer"], folder / "tokenizer.json")
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": max(LENGTHS), "pad_token": "[PAD]"}))
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", cache_dir=str(folder), threads=threads,
                          providers=["CPUExecutionProvider"], specific_model_path=str(folder))
    return lambda batch: list(model.embed([TEXTS[i % DISTINCT] for i in batch], batch_size=len(batch)))


class Turn:
    """One process's share of a turn, and its record. Its n-th request is first + n * stride."""

    def __init__(self, order):
        self.order = order
        self.run = {"onnxruntime": onnxruntime_engine, "fastembed": fastembed_engine}[order.engine](order.threads, order.spin)
        self.times, self.kept = [], []
        self.start = self.answered = self.length = self.elapsed = 0

    def record(self, request, sent, now, output):
        order = self.order
        if order.heavy:
            if order.count and self.answered == order.count:
                return
            self.length += LENGTHS[request % DISTINCT]
        if self.answered < order.keep_first or self.answered % order.keep_every == 0:
            self.kept.append((request, output))
        if order.heavy or self.answered % 61 == 0:
            self.times.append(now - sent)
        self.answered += 1
        self.elapsed = now


class Workers:
    """Threads that serve a queue. A caller is only an entry in it, and costs nothing more."""

    def __init__(self, turn):
        self.turn, self.order = turn, turn.order
        self.waiting, self.sorted = collections.deque(), collections.deque()
        self.changed = Condition()
        self.sent = 0
        for _ in range(self.order.callers):
            self.send(0)

    def send(self, at):
        self.waiting.append((self.order.first + self.sent * self.order.stride, at))
        self.sent += 1

    def take(self):
        order, waiting = self.order, self.waiting
        if order.count and self.turn.answered == order.count:
            return []
        if not self.sorted:
            batch = [waiting.popleft() for _ in range(min(order.rows, len(waiting)))]
            if not order.tokens or not batch:
                return batch
            self.sorted.extend(sorted(batch, key=lambda entry: -LENGTHS[entry[0] % DISTINCT]))
        rows = max(1, order.tokens // LENGTHS[self.sorted[0][0] % DISTINCT])
        return [self.sorted.popleft() for _ in range(min(rows, len(self.sorted)))]

    def wants_more(self, now):
        order = self.order
        if order.count:
            return self.sent < order.count
        return now < order.duration

    def work(self):
        turn = self.turn
        while True:
            with self.changed:
                while not (batch := self.take()):
                    if turn.answered >= self.order.count:  # or another worker's callers will be back
                        return
                    self.changed.wait()
            outputs = turn.run([request for request, _ in batch])
            now = clock() - turn.start
            with self.changed:
                for (request, sent), output in zip(batch, outputs):
                    turn.record(request, sent, now, output)
                    if self.wants_more(now):
                        self.send(now)
                self.changed.notify_all()

    def work_alone(self):
        """The bare loop of one caller after another, for runs so short that the queue would show."""
        turn, order = self.turn, self.order
        run, record, start = turn.run, turn.record, turn.start
        request = order.first
        sent = collections.deque([0] * order.callers)
        while sent:
            output = run((request,))[0]
            now = clock() - start
            record(request, sent.popleft(), now, output)
            request += order.stride
            if now < order.duration:
                sent.append(now)

    def serve(self):
        if self.order.rows == 1 and not self.order.heavy:
            return self.work_alone()
        with ThreadPoolExecutor(self.order.runs) as pool:
            for done in [pool.submit(self.guarded) for _ in range(self.order.runs)]:
                done.result()

    def guarded(self):
        try:
            self.work()
        except BaseException:  # The other workers would wait for its answers for ever.
            traceback.print_exc()
            os._exit(1)


async def serve_tasks(turn):
    """An asyncio server: a task per caller, and a batcher that runs whatever waits."""
    loop, order = asyncio.get_running_loop(), turn.order
    start = turn.start = clock()
    requests, futures = [], []

    def flush():
        batch, waiters = requests[:], futures[:]
        requests.clear()
        futures.clear()
        for at in range(0, len(batch), order.rows):
            for future, output in zip(waiters[at:at + order.rows], turn.run(batch[at:at + order.rows])):
                future.set_result(output)

    def infer(request):
        if not requests:
            loop.call_soon(flush)
        requests.append(request)
        futures.append(future := loop.create_future())
        return future

    async def caller(request):
        now = 0
        while True:
            output = await infer(request)
            sent, now = now, clock() - start
            turn.record(request, sent, now, output)
            request += order.callers * order.stride
            if now >= order.duration:
                return

    def fail(_, context):
        print(context, file=sys.stderr, flush=True)
        os._exit(1)

    loop.set_exception_handler(fail)
    await asyncio.gather(*(caller(order.first + n * order.stride) for n in range(order.callers)))


def settle():
    """Waits until ORT's threads have stopped spinning, so that they do not disturb the next contender."""
    for _ in range(250):
        before = time.process_time()
        time.sleep(0.008)
        if time.process_time() - before < 0.002:
            return


def main():
    if ort.__version__ != MODEL["Version"]:
        sys.exit(f"Python has ONNX Runtime {ort.__version__} and Go has {MODEL['Version']}")
    # Under PYTHONUNBUFFERED a write to sys.stdout.buffer may be partial.
    source, sink = sys.stdin.buffer, open(sys.stdout.fileno(), "wb", closefd=False)
    sys.stdout = sys.stderr
    gc.disable()  # as a tuned server would, between its own collections
    while line := source.readline():
        order = types.SimpleNamespace(**json.loads(line))
        turn = Turn(order)
        workers = Workers(turn)
        sink.write(b"\n")
        sink.flush()
        source.readline()
        cpu = time.process_time_ns()
        if order.tasks:
            run_loop(serve_tasks(turn))
        else:
            turn.start = clock()
            workers.serve()
        cpu = time.process_time_ns() - cpu
        gc.collect()
        gc.freeze()
        if order.threads > 1:
            settle()
        reply = {"Answered": turn.answered, "Length": turn.length, "Elapsed": turn.elapsed, "CPU": cpu,
                 "Times": len(turn.times), "Kept": [{"Request": request, "Size": output.size} for request, output in turn.kept]}
        sink.write(json.dumps(reply).encode() + b"\n" + np.array(turn.times, np.int64).tobytes())
        for _, output in turn.kept:
            sink.write(np.asarray(output, np.float32).tobytes())
        sink.flush()


main()
