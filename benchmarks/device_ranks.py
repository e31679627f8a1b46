"""Times ranks that the kernel reads from the device, beside the same ranks given by the host."""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import ttfuse
from accuracy import check, exact_result, exit_if_wrong
from cases import ATTN, Layer, parse_and_set_up, read_layers
from report import print_line
from timing import Timer, copies_for

ROUTED_RANKS = (1, 2, 4, 8, 16)
COLUMNS = ["layer", "rank", "tokens", "host", "device", "ratio", "host_tactic", "device_tactic"]


class Subject:
    """Copies of one layer that declares `ranks`, frozen for the host's ranks and for the device's."""

    def __init__(self, layer: Layer, ranks: Sequence[int], options: argparse.Namespace) -> None:
        self.layer, self._options = layer, options
        self._cores = layer.random_cores(options.device, options.dtype)
        freeze = partial(ttfuse.FrozenTTLinear, self._cores, None, ranks, max_resident_bytes=options.max_resident_bytes)
        copies = range(copies_for(options.device))
        self._for_host = [freeze() for _ in copies]
        self._for_device = [freeze(device_ranks=True) for _ in copies]

    def timer(self, tokens: int) -> Timer:
        return Timer(tokens, self.layer.in_features, self._options.device, self._options.dtype)

    def measure(self, timer: Timer, rank: int | Tensor) -> tuple[float, str]:
        """The time and the tactic."""
        layers = self._for_device if isinstance(rank, Tensor) else self._for_host
        x = timer.inputs[0]
        y = layers[0](x, rank)
        by_token = torch.as_tensor(rank, device=x.device).expand(len(x))
        for value in by_token.unique().tolist():
            sliced = replace(self.layer, bonds=tuple(min(bond, value) for bond in self.layer.bonds))
            exact = exact_result(sliced, ttfuse.slice_cores(self._cores, value), x[by_token == value])
            check("ttfuse", f"{self.layer.name} at rank {value}, {len(x)} tokens", y[by_token == value], exact)
        return timer([partial(layer, active_rank=rank) for layer in layers]), layers[0].plan(len(x), rank).split()[1]


def one_rank_a_call(subject: Subject, ranks: Sequence[int], token_counts: Sequence[int]) -> Iterator[float]:
    for tokens in token_counts:
        timer = subject.timer(tokens)
        for rank in ranks:
            on_device = timer.inputs[0].new_tensor([rank], dtype=torch.int32)
            host, host_tactic = subject.measure(timer, rank)
            device, device_tactic = subject.measure(timer, on_device)
            cells = [subject.layer.name, rank, tokens, host, device, device / host, host_tactic, device_tactic]
            print_line(COLUMNS, dict(zip(COLUMNS, cells, strict=True)))
            yield device / host


def one_rank_a_token(subject: Subject, tokens: int) -> None:
    timer = subject.timer(tokens)
    choices = timer.inputs[0].new_tensor(ROUTED_RANKS, dtype=torch.int32)
    ranks = choices[torch.randperm(tokens) % len(choices)]
    together, tactic = subject.measure(timer, ranks)
    apart = [subject.measure(subject.timer(int((ranks == rank).sum())), rank)[0] for rank in ranks.unique().tolist()]
    print(f"\n{tokens} tokens of {subject.layer.name}, at ranks drawn evenly from {ROUTED_RANKS}")
    print(f"groups apart: {' + '.join(f'{time:.2f}' for time in apart)} = {sum(apart):.2f}")
    print(f"one call: {together:.2f} with {tactic}, ratio {together / sum(apart):.2f}")


def other_layers() -> list[Layer]:
    # The last row of each name has its highest rank.
    layers = {layer.name: layer for layer in read_layers(Path(__file__).with_name("layers.csv"))}
    return [layers[name] for name in ("small", "bert-up", "mlp-down-11008", "ffn-in-then-out")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 256, 4096])
    parser.add_argument("--routed-tokens", type=int, default=4096, help="of the call with one rank a token")
    parser.add_argument("--layers", type=Path, metavar="FILE", help="run only these, each at its full rank")
    parser.add_argument("--max-resident-bytes", type=int)
    options = parse_and_set_up(parser)

    print_line(COLUMNS)
    attn = None if options.layers else Subject(ATTN, ROUTED_RANKS, options)
    ratios = list(one_rank_a_call(attn, ROUTED_RANKS[1:], options.tokens)) if attn else []
    for layer in read_layers(options.layers) if options.layers else other_layers():
        full = max(layer.bonds)
        ranks = sorted({max(full // 2, 1), full})
        ratios += one_rank_a_call(Subject(layer, ranks, options), [full], options.tokens)
    median, mean = statistics.median(ratios), statistics.geometric_mean(ratios)
    print(f"device/host: median {median:.2f}, mean {mean:.2f}, worst {max(ratios):.2f}")
    if attn:
        one_rank_a_token(attn, options.routed_tokens)
    exit_if_wrong()


if __name__ == "__main__":
    main()
