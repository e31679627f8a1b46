"""Two gloo processes on loopback, each with half of a batch, give one process's gradients."""

import os
from datetime import timedelta

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import ttfuse

PROCESSES = 2


def make_model():
    torch.manual_seed(0)
    # The first axis of a core is a bond, so FSDP2 gets sizes of 1 and 5 to split in two.
    first = ttfuse.TTLinear(60, 48, 5, (3, 4, 5), (4, 3, 4))
    adapter = ttfuse.TTAdapter(nn.Linear(48, 16).requires_grad_(False), ttfuse.TTLinear(48, 16, 3, bias=False))
    return nn.Sequential(first, nn.GELU(), adapter)


def gradients(model, rows=slice(None), gather=torch.clone):
    """Of a plain step, and then of a nested one."""
    x = torch.randn(8, 60, generator=torch.Generator().manual_seed(1))[rows]

    def loss():
        return model(x).square().mean()

    steps = []
    for step in (lambda: loss().backward(), lambda: ttfuse.nested_backward(model, loss, [2])):
        model.zero_grad()
        step()
        steps.append([gather(parameter.grad) for parameter in model.parameters() if parameter.requires_grad])
    return steps


def work(process, folder):
    store = distributed.FileStore(str(folder / "store"), PROCESSES)
    distributed.init_process_group(
        "gloo", store=store, rank=process, world_size=PROCESSES, timeout=timedelta(minutes=2)
    )
    rows = slice(process, None, PROCESSES)
    sharded, mesh = make_model(), init_device_mesh("cpu", (PROCESSES,))
    for module in (sharded[0], sharded[2], sharded):
        fully_shard(module, mesh=mesh)
    found = {
        "ddp": gradients(DistributedDataParallel(make_model()), rows),
        "fsdp2": gradients(sharded, rows, lambda gradient: gradient.full_tensor()),
    }
    torch.save(found, folder / f"{process}.pt")
    store.set(f"done {process}", "")
    store.wait([f"done {other}" for other in range(PROCESSES)])
    # FSDP2 keeps gloo's threads alive, and one that frees a tensor while Python shuts down aborts the process.
    os._exit(0)


def test_ddp_and_fsdp2(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(work, (tmp_path,), nprocs=PROCESSES)
    expected = gradients(make_model())
    for process in range(PROCESSES):
        found = torch.load(tmp_path / f"{process}.pt")
        torch.testing.assert_close(found, {"ddp": expected, "fsdp2": expected}, rtol=1e-5, atol=1e-7)
