"""Compresses a pretrained language model, heals it, saves and loads it, and generates text at changing ranks."""

import argparse
import copy
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import ttfuse

BATCH = 4
PIECE = 16
INT4_GROUP = 64


def windows_of(tokenizer: Any, file: Path, context: int) -> Tensor:
    tokens = torch.tensor(tokenizer(file.read_text(encoding="utf-8"), verbose=False).input_ids)
    if len(tokens) < context:
        raise SystemExit(f"{file} has {len(tokens)} tokens, expected at least {context}")
    return tokens.unfold(0, context, context)


@torch.no_grad()
def loss_on(model: nn.Module, windows: Tensor) -> float:
    return float(sum(model(batch, labels=batch).loss * len(batch) for batch in windows.split(BATCH)) / len(windows))


def generate_at_falling_ranks(model: Any, tokenizer: Any, prompt: Tensor, ranks: list[int | None]) -> None:
    """One call of `generate`, with one cache of keys and values, in which each piece of the text has its own rank."""

    def switch(tokens: Tensor, scores: Tensor) -> Tensor:
        ttfuse.set_rank(model, ranks[min((tokens.shape[1] + 1) // PIECE, len(ranks)) - 1])
        return scores

    ttfuse.set_rank(model, ranks[0])
    torch.manual_seed(0)
    text = model.generate(prompt, max_new_tokens=PIECE * len(ranks), do_sample=True, logits_processor=[switch])
    for label, piece in zip(["prompt", *(f"rank {r or 'full'}" for r in ranks)], text[0].split(PIECE), strict=False):
        print(f"{label}: {tokenizer.decode(piece)!r}")


def rounded_to_int4(layer: Any) -> Any:
    """Each group of inputs gets 16 even levels from its least weight to its greatest."""
    weight = layer.weight.data if isinstance(layer, nn.Linear) else layer.weight.data.T
    for group in weight.split(INT4_GROUP, dim=1):
        least, greatest = group.aminmax(dim=1, keepdim=True)
        step = ((greatest - least) / 15).clamp(min=1e-12)
        group.copy_(((group - least) / step).round() * step + least)
    return layer


def baselines(size: float) -> dict[str, Callable[[Any], nn.Module]]:
    """Ways to shrink a layer that look at nothing but its weight."""

    def features(layer: Any) -> tuple[int, int]:
        return (layer.in_features, layer.out_features) if isinstance(layer, nn.Linear) else (layer.nx, layer.nf)

    def tt_svd(layer: Any) -> nn.Module:
        usual = ttfuse.TTLinear(*features(layer), device="meta")
        return ttfuse.TTLinear.from_linear(layer, None, usual.in_modes, usual.out_modes, max_size=size)

    def svd(layer: Any) -> nn.Module:
        inputs, outputs = features(layer)
        return ttfuse.TTLinear.from_linear(layer, None, (1, inputs), (outputs, 1), max_size=size)

    return {"plain TT-SVD": tt_svd, "plain SVD": svd, "INT4 (4.5 bits a weight)": rounded_to_int4}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("train", type=Path, help="a text file to fit and heal on")
    parser.add_argument("test", type=Path, help="another, to measure the loss on")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--layers", nargs="+", default=["*.mlp.*", "*attn.*"], help="patterns")
    parser.add_argument("--size", type=float, default=0.5, help="of those layers, as a share of dense")
    parser.add_argument("--steps", type=int, default=400, help=f"of healing, each on {BATCH} windows")
    parser.add_argument("--ranks", type=int, nargs="*", default=[128, 256], help="lower ranks to heal too")
    parser.add_argument("--context", type=int, default=256, help="tokens a window")
    parser.add_argument("--calibration-batches", type=int, default=16, help="to fit on")
    parser.add_argument("--test-windows", type=int, default=64, help="spread evenly over the test text")
    parser.add_argument("--bfloat16", action="store_true", help="heal under autocast: quicker, if the chip has BF16")
    parser.add_argument("--baselines", action="store_true", help="also measure plain TT-SVD, plain SVD and INT4")
    parser.add_argument("--output", type=Path, default=Path("compressed"), help="a folder. A stopped run resumes")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    dense: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    train, test = (windows_of(tokenizer, file, options.context) for file in (options.train, options.test))
    batches = train[torch.randperm(len(train), generator=torch.Generator().manual_seed(0))].split(BATCH)
    test = test[:: max(len(test) // options.test_windows, 1)][: options.test_windows]

    model = copy.deepcopy(dense)
    start = time.process_time()
    calibration = batches[: options.calibration_batches]
    report = ttfuse.compress_model(model, options.layers, max_size=options.size, calibration=calibration)
    print(f"fitted in {time.process_time() - start:.0f} CPU seconds", flush=True)

    def measure(label: str, candidate: nn.Module) -> None:
        report.record(label, candidate, loss := loss_on(candidate, test))
        print(f"{label}: loss {loss:.3f}, perplexity {math.exp(loss):.1f}", flush=True)

    measure("dense", dense)
    measure("fitted", model)

    start = time.process_time()
    ttfuse.heal(
        model,
        dense,
        batches,
        options.steps,
        ranks=options.ranks,
        autocast=torch.bfloat16 if options.bfloat16 else None,
        checkpoint=options.output / "healing.checkpoint",
        on_step=lambda step, loss: step % 20 or print(f"step {step}: divergence {loss:.3f}", flush=True),
    )
    print(f"healed in {time.process_time() - start:.0f} CPU seconds", flush=True)
    model.save_pretrained(options.output)
    tokenizer.save_pretrained(options.output)

    model = ttfuse.load_pretrained(AutoModelForCausalLM, options.output)
    ttfuse.freeze_model(model)
    ranks = [None, *sorted(options.ranks, reverse=True)]
    for rank in ranks:
        ttfuse.set_rank(model, rank)
        measure("healed" if rank is None else f"healed, rank {rank}", model)

    generate_at_falling_ranks(model, tokenizer, test[-1:, :PIECE], ranks)

    for label, shrink in baselines(options.size).items() if options.baselines else ():
        plain = copy.deepcopy(dense)
        for layer in report.layers:
            plain.set_submodule(layer.name, shrink(plain.get_submodule(layer.name)))
        measure(label, plain)

    print(report)
    (options.output / "report.json").write_text(report.to_json())
    report.plot(options.output / "report.png")


if __name__ == "__main__":
    main()
