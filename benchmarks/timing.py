"""Time per call as inside a model."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

Form = Callable[[Tensor], Tensor]

_INPUTS = 8
_GPU_COPIES = 32
_REPLAYS = 9
_BASELINE_CAPTURES = 5
_QUEUED_CALLS = 50
_WALL_SECONDS = 0.25


def copies_for(device: str) -> int:
    """On a GPU each call of a graph has weights of its own, so that they are cold."""
    return _GPU_COPIES if device == "cuda" else 1


@functools.cache
def _capture_stream_and_cache_filler() -> tuple[torch.cuda.Stream, Tensor]:
    return torch.cuda.Stream(), torch.ones(2**25, device="cuda")


def _graph_us(call: Callable[[int], object], calls: int) -> float:
    """Median device time of call(0) .. call(calls - 1), per call. L2 is emptied before each replay."""
    stream, cache_filler = _capture_stream_and_cache_filler()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for i in range(calls):
            call(i)
    graph.replay()
    times = []
    for _ in range(_REPLAYS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        cache_filler.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / calls)
    return float(statistics.median(times))


def elapsed_ms(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1e3 * (time.perf_counter() - start)


def _wall_us(call: Callable[[int], object]) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + _WALL_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call(len(times))
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times)


def eager_us(form: Form, x: Tensor) -> float:
    """Wall time. On a GPU the calls queue up, so it is the longer of the host's time and the device's."""
    if not x.is_cuda:
        return _wall_us(lambda _: form(x))

    def queue_and_wait(_: int) -> None:
        for _ in range(_QUEUED_CALLS):
            form(x)
        torch.cuda.synchronize()

    return _wall_us(queue_and_wait) / _QUEUED_CALLS


def in_turn(timings: Mapping[str, Callable[[], float]], rounds: int = 3) -> dict[str, float]:
    """Medians over rounds that each start with another form, so that a throttled clock slows them all alike."""
    names = list(timings)
    times: dict[str, list[float]] = {name: [] for name in names}
    for first in range(rounds):
        for i in range(len(names)):
            name = names[(first + i) % len(names)]
            # A short call's graph can be 0.7 us faster for following another form's, so each follows its own.
            timings[name]()
            times[name].append(timings[name]())
    return {name: statistics.median(found) for name, found in times.items()}


class Timer:
    """Times forms on random inputs of one shape.

    On a GPU, that is what a call adds to a CUDA graph after a tiny kernel that writes its input. On the CPU it is wall
    time.
    """

    def __init__(self, tokens: int, columns: int, device: str, dtype: torch.dtype) -> None:
        self.inputs = [torch.randn(tokens, columns, device=device).to(dtype) for _ in range(_INPUTS)]
        self._calls = _GPU_COPIES if tokens <= 256 else 8
        self._writes_us = self._baseline_us() if device == "cuda" else None

    def _baseline_us(self) -> float:
        # Replays of one capture agree, but a whole capture is sometimes off by 0.7 us a call.
        return statistics.median(_graph_us(self._write_input, self._calls) for _ in range(_BASELINE_CAPTURES))

    def _write_input(self, i: int) -> None:
        self.inputs[i % _INPUTS][0, :8].neg_()

    def __call__(self, copies: Sequence[Form], inputs: Sequence[Tensor] | None = None) -> float:
        """Takes `copies` of one form in turn. `inputs` are for a form that needs another dtype."""
        xs = inputs or self.inputs

        def call(i: int) -> None:
            copies[i % len(copies)](xs[i % _INPUTS])

        def write_and_call(i: int) -> None:
            self._write_input(i)
            call(i)

        return _wall_us(call) if self._writes_us is None else _graph_us(write_and_call, self._calls) - self._writes_us
