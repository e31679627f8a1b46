"""Times a training step (forward, then the gradients of x and of the weights) beside the other TT forms and dense."""

import argparse
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

import peers
import ttfuse
from accuracy import check, exit_if_wrong
from cases import Layer, parse_and_set_up, read_layers
from report import print_line
from timing import Form, Timer

COLUMNS = ["layer", "bonds", "tokens", "ttfuse", "best_tt_peer", "dense", "speedup", "ttfuse_mib", "dense_mib", "peer"]
_CUTS_TRIED = 2
_CHECKED_TOKENS = 32
_MOST_INTERMEDIATE_VALUES = 2**29

Step = Callable[[Tensor], Sequence[Tensor]]


def step_of(forward: Form, weights: Sequence[Tensor], y_grad: Tensor) -> Step:
    def step(x: Tensor) -> Sequence[Tensor]:
        x = x.detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(forward(x), [x, *weights], y_grad[: len(x)])

    return step


def peer_forwards(layer: Layer, cores: Sequence[Tensor], tokens: int) -> dict[str, Form]:
    """Each merges its halves inside the step, since they change with every update."""
    forwards: dict[str, Form] = {"rebuild_gemm": partial(peers.rebuild_gemm, cores)}
    for number, cut in enumerate(peers.likely_cuts(layer)[:_CUTS_TRIED]):
        forwards[f"two_gemms_{number}"] = partial(lambda cut, x: peers.two_gemms(cores, cut)(x), cut)
        forwards[f"two_einsums_{number}"] = partial(peers.two_einsums, cores, cut)
    if tokens * max(layer.bonds) * max(layer.in_features, layer.out_features) <= _MOST_INTERMEDIATE_VALUES:
        forwards["einsum"] = partial(peers.einsum, cores)
    return forwards


def peak_mib(step: Step, x: Tensor) -> float:
    """The most that a step holds beyond its inputs."""
    if x.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step(x)
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step(x)
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor(changes).cumsum(0).max()) / 2**20


def measure(layer: Layer, tokens: int, device: str, dtype: torch.dtype) -> dict[str, str | float]:
    cores = [core.requires_grad_() for core in layer.random_cores(device, dtype)]
    weight = torch.randn(layer.out_features, layer.in_features, device=device, dtype=dtype, requires_grad=True)
    y_grad = torch.randn(tokens, layer.out_features, device=device, dtype=dtype)
    timer = Timer(tokens, layer.in_features, device, dtype)
    ours = step_of(lambda x: ttfuse.tt_linear(x, cores), cores, y_grad)
    dense = step_of(peers.dense(weight), [weight], y_grad)
    bonds = "x".join(map(str, layer.bonds))

    x = timer.inputs[0][:_CHECKED_TOKENS]
    exact_cores = [core.double().requires_grad_() for core in cores]
    exact = step_of(partial(peers.einsum, exact_cores), exact_cores, y_grad.double())(x.double())
    for found, expected in zip(ours(x), exact, strict=True):
        check("ttfuse", f"{layer.name} {bonds}", found, expected)

    def time(step: Step) -> float:
        return timer([lambda x: step(x)[0]])

    times = {name: time(step_of(form, cores, y_grad)) for name, form in peer_forwards(layer, cores, tokens).items()}
    peer, own = min(times, key=times.__getitem__), time(ours)
    values = [layer.name, bonds, tokens, own, times[peer], time(dense), times[peer] / own]
    values += [peak_mib(ours, timer.inputs[0]), peak_mib(dense, timer.inputs[0]), peer]
    return dict(zip(COLUMNS, values, strict=True))  # type: ignore[arg-type]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=Path, default=Path(__file__).with_name("training.csv"))
    parser.add_argument("--tokens", nargs="+", type=int, help="in place of those in the file")
    options = parse_and_set_up(parser)
    print_line(COLUMNS)
    speedups = []
    for layer in read_layers(options.layers):
        for tokens in options.tokens or layer.tokens:
            row = measure(layer, tokens, options.device, options.dtype)
            print_line(COLUMNS, row)
            speedups.append(float(row["speedup"]))
    print(f"speedup: geometric mean {statistics.geometric_mean(speedups):.2f}, worst {min(speedups):.2f}")
    exit_if_wrong()


if __name__ == "__main__":
    main()
