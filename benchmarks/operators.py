"""Times the kit's example operators beside PyTorch's, and the TT plugin beside the C++ API."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

import plugin_host
import ttfuse
from cases import ATTN, parse_and_set_up
from report import print_line

Form = Callable[[Tensor], Tensor]
ROUNDS = 9
ops = torch.ops.ttfuse


def example_cases(log_elements: int) -> Iterator[tuple[str, Tensor, Form, Form]]:
    """A name, an input, our form and PyTorch's."""
    side = 2 ** min(7, log_elements // 2 - 1)
    images = torch.randn(2**log_elements).view(-1, 4, side, side)
    yield "add_scalar", images, lambda x: ops.add_scalar(x, 1.5), lambda x: x + 1.5
    for name, layout in [("add_scalar_", torch.contiguous_format), ("add_scalar_ hwc", torch.channels_last)]:
        x = images.clone(memory_format=layout)
        yield name, x, lambda x: (ops.add_scalar_(x, 1.5), x)[1], lambda x: x.add_(1.5)
    for axes, shaped in [(1, images.flatten()), (2, images.view(2 ** (log_elements // 2), -1)), (4, images)]:
        for percent in (1, 50):
            x = shaped * (torch.rand(shaped.shape) < percent / 100)
            yield f"nonzero {axes}d {percent}%", x, lambda x: ops.nonzero(x)[0], torch.nonzero
    for pads in [(3, 3), (1, 1, 1, 1), (2, 2, 2, 2, 1, 1)]:
        x = {2: images.flatten(2), 4: images, 6: images[None]}[len(pads)]
        ours, theirs = padding_forms(pads)
        yield f"circular_pad {len(pads) // 2}d", x, ours, theirs


def padding_forms(pads: tuple[int, ...]) -> tuple[Form, Form]:
    return lambda x: ops.circular_pad(x, pads), lambda x: functional.pad(x, pads, "circular")


def copying_form(traffic_bytes: int, device: str) -> Form:
    """The memory's floor: a plain copy that reads and writes that much in all."""
    source, target = torch.randint(256, (2, traffic_bytes // 1024 * 512), dtype=torch.uint8, device=device)
    return lambda _: target.copy_(source)


def burst_us(form: Form, x: Tensor, calls: int) -> float:
    """Not in a CUDA graph, because nonzero waits for the device. One CPU thread's own time leaves other load out."""
    clock = time.perf_counter if x.is_cuda or torch.get_num_threads() > 1 else time.thread_time
    wait: Callable[[], None] = torch.cuda.synchronize if x.is_cuda else lambda: None
    wait()
    start = clock()
    for _ in range(calls):
        form(x)
    wait()
    return (clock() - start) * 1e6 / calls


def race(forms: list[Form], x: Tensor) -> list[float]:
    calls = 200 if x.is_cuda or x.numel() < 2**16 else 1
    rounds = [[burst_us(form, x, calls) for form in forms] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def time_examples(device: str, log_elements: int) -> None:
    columns = ["cases of", "dtype", "ttfuse", "PyTorch", "PyTorch/ttfuse", "copy"]
    print_line(columns)
    for name, values, ours, theirs in example_cases(log_elements):
        for dtype in (torch.float32, torch.float16):
            x = values.to(device, dtype)
            torch.testing.assert_close(ours(x.clone()), theirs(x.clone()), rtol=0, atol=0, check_dtype=False)
            our_us, their_us, copy_us = race([ours, theirs, copying_form(x.nbytes + ours(x).nbytes, device)], x)
            cells = [name, str(dtype)[6:], our_us, their_us, their_us / our_us, copy_us]
            print_line(columns, dict(zip(columns, cells, strict=True)))


def time_plugin(device: str, dtype: torch.dtype, tokens: list[int]) -> None:
    columns = ["workspace", "tokens", "plugin", "C++ API", "plugin/C++"]
    print_line(columns)
    layer = ttfuse.TTLinear.from_cores(ATTN.random_cores("cpu", dtype))
    calls = [torch.randn(count, ATTN.in_features).to(dtype) for count in tokens]
    for workspace in (0, 2**28):
        for count, (ours, api) in zip(tokens, plugin_host.race(layer, calls, device, workspace), strict=True):
            print_line(columns, dict(zip(columns, [workspace, count, ours, api, ours / api], strict=True)))


def time_eager_call(device: str, dtype: torch.dtype) -> None:
    """A layer so small that the call is all of its time."""
    layer = ttfuse.TTLinear(16, 16, 2, (4, 4), (4, 4), device=device, dtype=dtype)
    runner = ttfuse.TacticRunner(layer)
    kit, frozen = race([lambda x: runner.forward([x]), layer.freeze()], torch.randn(1, 16, device=device, dtype=dtype))
    print(f"an eager call: {kit:.2f} with every attribute as an argument, {frozen:.2f} through a frozen layer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=["examples", "eager", "plugin"], default=["examples", "eager", "plugin"]
    )
    parser.add_argument(
        "--log-elements", type=int, default=24, help="the examples' inputs have 2 to this many elements"
    )
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 256, 4096], help="for the plugin")
    options = parse_and_set_up(parser)
    if "examples" in options.parts:
        time_examples(options.device, options.log_elements)
    if "eager" in options.parts:
        time_eager_call(options.device, options.dtype)
    if "plugin" in options.parts and not plugin_host.HOST.exists():
        print("the plugin is not timed: TENSORRT_ROOT was not set for the build")
    elif "plugin" in options.parts:
        time_plugin(options.device, options.dtype, options.tokens)


if __name__ == "__main__":
    main()
