"""Generates with onnxruntime-genai. generate.go starts it and describes the messages."""

import json
import sys
import time
from dataclasses import dataclass, field

import numpy as np
import onnxruntime_genai as og

FOLDER, WAY, ROWS, THREADS = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
PAD = 2


@dataclass
class Generation:
    prompt: list[int]
    tokens: int
    start: float = field(default_factory=time.perf_counter)
    ids: list[int] = field(default_factory=list)
    first: float = 0
    last: float = 0

    def add(self, token: int) -> None:
        if len(self.ids) < self.tokens:
            self.ids.append(int(token))
            self.last = time.perf_counter() - self.start
            self.first = self.first or self.last


def run_batch(batch: list[Generation]) -> None:
    width, steps = max(len(g.prompt) for g in batch), max(g.tokens for g in batch)
    params = og.GeneratorParams(model)
    # The cache is no larger than it must be. min_length keeps the end of text away.
    params.set_search_options(do_sample=False, batch_size=len(batch), max_length=width + steps, min_length=width + steps)
    generator = og.Generator(model, params)
    generator.append_tokens(np.array([g.prompt + [PAD] * (width - len(g.prompt)) for g in batch], np.int32))
    for _ in range(steps):
        generator.generate_next_token()
        for g, token in zip(batch, generator.get_next_tokens()):
            g.add(token)


def run_engine(generations: list[Generation]) -> None:
    requests = {}
    for g in generations:
        limits = og.RequestOptions()
        limits.set_max_session_tokens(len(g.prompt) + g.tokens + 1)
        request = engine.create_request(options=limits)
        turn = og.TurnOptions(request)
        turn.set_do_sample(False)
        turn.set_min_generated_tokens(g.tokens)
        turn.set_max_generated_tokens(g.tokens)
        request.begin_turn(np.array(g.prompt, np.int32), turn)
        requests[request] = g
    events = engine.create_event_buffer(2 * len(generations))
    while engine.has_pending_requests():
        for event in engine.run(events):
            if int(event.flags) & int(og.EngineEventFlags.FAILED):
                raise RuntimeError(f"the Engine failed with {event.error_code}")
            if int(event.flags) & int(og.EngineEventFlags.TOKEN):
                requests[event.request].add(event.token)
    for request in requests:
        request.close()


og.disable_telemetry_events()
config = og.Config(FOLDER)
config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}}))
if WAY == "Engine":
    config.overlay(json.dumps({"engine": {"static_batching": {"max_batch_size": ROWS}}}))
model = og.Model(config)
engine = og.Engine(model) if WAY == "Engine" else None
for line in sys.stdin:
    generations = [Generation(**order) for order in json.loads(line)]
    if engine:
        run_engine(generations)
    else:
        for first in range(0, len(generations), ROWS):
            run_batch(generations[first : first + ROWS])
    print(json.dumps([{"ids": g.ids, "first": g.first, "last": g.last} for g in generations]), flush=True)
