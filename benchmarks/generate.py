"""Generating text end to end with a TT model beside the dense one: tokens a second, and the memory of the weights.

Give a pretrained model and the folder of its compressed form. By default, both are random and shaped like Llama-7B.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, LlamaConfig, StaticCache

import ttfuse

PROMPT_TOKENS = 16


def random_llamas(options: argparse.Namespace) -> tuple[Any, Any]:
    """LlamaConfig's defaults are those of the 7B model."""
    config = LlamaConfig(num_hidden_layers=options.blocks)
    with torch.device(options.device):
        dense, tt = (AutoModelForCausalLM.from_config(config, dtype=options.dtype).eval() for _ in range(2))
    ttfuse.replace_linears(tt, "*_proj", options.max_rank, discard_weights=True)
    return dense, tt


def pretrained_models(options: argparse.Namespace) -> tuple[Any, Any]:
    dense: Any = AutoModelForCausalLM.from_pretrained(options.dense, dtype=options.dtype)
    tt = ttfuse.load_pretrained(AutoModelForCausalLM, options.compressed, options.device)
    return dense.to(options.device), tt.to(options.dtype)


def megabytes(model: Any) -> float:
    """Frozen layers hold their cores and packs in buffers."""
    return float(sum(tensor.nbytes for tensor in itertools.chain(model.parameters(), model.buffers())) / 1e6)


def generated(model: Any, prompt: Tensor, options: argparse.Namespace) -> Any:
    return model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=options.tokens,
        max_new_tokens=options.tokens,
        do_sample=False,
        pad_token_id=0,
        cache_implementation="static" if options.static else None,
    )[:, PROMPT_TOKENS:]


@torch.no_grad()
def graph_generator(model: Any, prompt: Tensor, options: argparse.Namespace) -> Callable[[], Tensor]:
    """Greedy decoding that replays one captured step, as a server does."""
    cache = StaticCache(model.config, max_cache_len=PROMPT_TOKENS + options.tokens + 1)

    def next_token(tokens: Tensor) -> Any:
        return model(tokens, past_key_values=cache).logits[:, -1:].argmax(-1)

    token = next_token(next_token(prompt))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        token.copy_(next_token(token))

    @torch.no_grad()
    def generate() -> Tensor:
        cache.reset()
        tokens = [token.copy_(next_token(prompt)).clone()]
        for _ in range(options.tokens - 1):
            graph.replay()
            tokens.append(token.clone())
        return torch.cat(tokens, 1)

    return generate


def generator(model: Any, options: argparse.Namespace) -> Callable[[], Tensor]:
    prompt = torch.arange(100, 100 + options.batch * PROMPT_TOKENS, device=options.device).view(options.batch, -1)
    return graph_generator(model, prompt, options) if options.graph else partial(generated, model, prompt, options)


def tokens_a_second(generate: Callable[[], Tensor]) -> float:
    start = time.perf_counter()
    return generate().cpu().numel() / (time.perf_counter() - start)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dense", help="a name on Hugging Face, or a folder")
    parser.add_argument("--compressed", help="a folder")
    parser.add_argument("--blocks", type=int, default=32, help="of the random models")
    parser.add_argument("--max-rank", type=int, default=16, help="of the random TT model")
    parser.add_argument("--ranks", type=int, nargs="*", default=[], help="active ranks to time, besides the full one")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="cpu or cuda")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="else bfloat16 only on a GPU")
    parser.add_argument("--max-resident", type=int, help="bytes a frozen layer. 0 keeps the cores and no packs")
    parser.add_argument("--static", action="store_true", help="a static cache, which on a GPU compiles each step")
    parser.add_argument("--graph", action="store_true", help="replay each step as a CUDA graph, with no compiling")
    parser.add_argument("--batch", type=int, default=1, help="texts at once")
    parser.add_argument("--tokens", type=int, default=64, help="new ones in each text")
    parser.add_argument("--rounds", type=int, default=5, help="the median is reported")
    options = parser.parse_args()
    if (options.dense is None) != (options.compressed is None):
        parser.error("--dense and --compressed go together")
    if options.graph and options.device == "cpu":
        parser.error("--graph needs --device cuda")
    options.dtype = getattr(torch, options.dtype or ("float32" if options.device == "cpu" else "bfloat16"))
    return options


def main() -> None:
    options = parse_options()
    torch.manual_seed(0)
    dense, tt = pretrained_models(options) if options.dense else random_llamas(options)
    ttfuse.freeze_model(tt, max_resident_bytes=options.max_resident)
    cases = {"dense": (dense, None), "TT": (tt, None)} | {f"TT, rank {rank}": (tt, rank) for rank in options.ranks}
    speeds: dict[str, list[float]] = {name: [] for name in cases}
    generators: dict[str, Callable[[], Tensor]] = {}
    # The cases take turns, so that all meet the same load. The first round warms up.
    for _, (name, (model, rank)) in itertools.product(range(1 + options.rounds), cases.items()):
        ttfuse.set_rank(tt, rank)
        if name not in generators:
            generators[name] = generator(model, options)
        speeds[name].append(tokens_a_second(generators[name]))
    medians = {name: statistics.median(values[1:]) for name, values in speeds.items()}
    print(f"{'model':14}  {'tokens/s':>8}  {'/ dense':>7}  {'MB':>7}")
    for name, (model, _) in cases.items():
        print(f"{name:14}  {medians[name]:8.1f}  {medians[name] / medians['dense']:7.2f}  {megabytes(model):7.0f}")


if __name__ == "__main__":
    main()
