"""Writes the first inputs of a fuzzer. Usage: seeds.py PARSER FOLDER"""

import json
import math
import sys
from pathlib import Path

CHAIN = [(1, 2, 2), (2, 3, 2), (2, 2, 2), (2, 2, 1)]
MATRICES = [(1, 2, 3, 2), (2, 2, 2, 1)]


def tensor_file(shapes, dtype="F16", **metadata):
    header, data = {"__metadata__": metadata}, b""
    for name, shape in shapes.items():
        stored, element = ("I32", b"\1\0\0\0") if name.endswith("ranks") else (dtype, b"?" * (int(dtype[-2:]) // 8))
        start, data = len(data), data + element * math.prod(shape)
        header[name] = {"dtype": stored, "shape": shape, "data_offsets": [start, len(data)]}
    return json.dumps(header, separators=",:").encode() + b"\n" + data


def numbered(stem, shapes):
    return {f"{stem}{k}": shape for k, shape in enumerate(shapes)}


def safetensors():
    for dtype in ("F64", "F32", "F16", "BF16"):
        yield tensor_file(numbered("up.cores.", MATRICES) | {"up.bias": [4], "up.ranks": [2], "x": [0, 6]}, dtype)
    yield tensor_file(numbered("cores.", MATRICES) | {"bias": [2, 2]}, source="torchtt")
    yield tensor_file(numbered("parameters.", MATRICES), source="t3nsor")
    yield tensor_file(numbered("cores.", [(2, 6), (4, 2)]), source="torch-mpo", in_modes="3,2", out_modes="2,2")
    chain, gates = numbered("lora_B.tensor.factors.", CHAIN), numbered("lora_B.tensor.rank_parameters.", [[2]] * 3)
    yield tensor_file(chain | gates, source="comera", prune_mask="true", threshold="0.1")
    yield tensor_file(chain, source="loretta", out_features="4", scale="3")
    for source in ("tt-lora", "tt-lora-reconstruction"):
        yield tensor_file(numbered("tt_cores.", CHAIN), source=source, in_features="12", alpha="2")
    factors = {"lokr_w1": [2, 2], "lokr_w2_a": [3, 2], "lokr_w2_b": [2, 3]}
    yield tensor_file(factors | {"alpha": []}, source="lokr")
    yield tensor_file(factors, source="peft-lokr", alpha="3", r="2")


def npy():
    for version, descr, fortran in [(1, "<f4", False), (2, "<f2", True), (3, "<i8", True)]:
        header = repr({"descr": descr, "fortran_order": fortran, "shape": (2, 1, 3)}).encode()
        length = len(header).to_bytes(2 if version == 1 else 4, "little")
        yield b"\x93NUMPY" + bytes([version, 0]) + length + header + bytes(range(6 * int(descr[-1])))


def shape_list():
    yield b"layer,in_modes,out_modes,bonds,tokens\nup,8x4,2x16,12,1 4096\n"
    yield '\ufeffsep=;\r\nTokens;Bonds;Out modes;In modes;Layer;\r\n"1 2";3.0;2 X 4;8\u00d74;"a;""b"\r\n'.encode()


def tuning_cache():
    choice = ",".join(map(str, range(16)))
    yield f"ttfuse tuning cache, version 1\na layer | host rank 4\t{choice}\nanother\t{choice}\n".encode()


def plugin_fields():
    """One for each operator. The fuzzer fills in valid fields."""
    for operator in range(5):
        yield bytes([operator, 0, 2, 3, 6])


if __name__ == "__main__":
    parser, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    makers = {maker.__name__: maker for maker in (safetensors, npy, plugin_fields, shape_list, tuning_cache)}
    for number, seed in enumerate(makers[parser]()):
        (folder / f"seed-{number}").write_bytes(seed)
