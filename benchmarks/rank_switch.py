"""Times a rank-16 layer at lower active ranks, beside layers built at those ranks."""

import argparse
from dataclasses import replace
from functools import partial

import ttfuse
from accuracy import check, exact_result, exit_if_wrong
from cases import ATTN, parse_and_set_up
from report import print_line
from timing import Timer, copies_for

COLUMNS = ["rank", "tokens", "switched", "built", "ratio", "switched_tactic", "built_tactic"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", nargs="+", type=int, default=[2, 4, 8])
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 256, 4096])
    options = parse_and_set_up(parser)
    copies = range(copies_for(options.device))
    cores = ATTN.random_cores(options.device, options.dtype)
    whole = [ttfuse.FrozenTTLinear(cores) for _ in copies]

    print_line(COLUMNS)
    ratios = []
    for rank in options.ranks:
        sliced = ttfuse.slice_cores(cores, rank)
        built = [ttfuse.FrozenTTLinear(sliced) for _ in copies]
        for tokens in options.tokens:
            timer = Timer(tokens, ATTN.in_features, options.device, options.dtype)
            x = timer.inputs[0]
            exact = exact_result(replace(ATTN, bonds=built[0].bonds), sliced, x)
            check("ttfuse switched", f"rank {rank}, {tokens} tokens", whole[0](x, rank), exact)
            check("ttfuse built", f"rank {rank}, {tokens} tokens", built[0](x), exact)
            times = [timer([partial(layer, active_rank=rank) for layer in layers]) for layers in (whole, built)]
            tactics = [layers[0].plan(tokens, rank).split()[1] for layers in (whole, built)]
            ratios.append(times[0] / times[1])
            print_line(COLUMNS, dict(zip(COLUMNS, [rank, tokens, *times, ratios[-1], *tactics], strict=True)))
    print(f"worst ratio {max(ratios):.2f}")
    exit_if_wrong()


if __name__ == "__main__":
    main()
