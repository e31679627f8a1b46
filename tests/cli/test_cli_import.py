import json
from pathlib import Path

import numpy as np
import pytest
from command_line import REPO, assert_close, dense_result, error_of, json_of, named, normal, output_of, random_layer
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

FIXTURES = REPO / "tests/fixtures"
SOURCES = sorted(path.name.removesuffix(".io.safetensors") for path in FIXTURES.glob("*.io.safetensors"))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(source):
    return load_file(FIXTURES / f"{source}.safetensors")


def options_of(source, without=()):
    metadata = safe_open(FIXTURES / f"{source}.safetensors", "np").metadata() or {}
    return [f"--{name.replace('_', '-')}={value}" for name, value in metadata.items() if name not in without]


def imported(source, tensors, *options, metadata=None):
    """The report's layers by name, and the tensors that were written."""
    save_file(tensors, "in", metadata)
    report = json_of("import", "in", "--from", source, "--output", "out", *options)
    return {layer["name"]: layer for layer in report["layers"]}, load_file("out")


def refusal(source, tensors, *options):
    save_file({key: tensor for key, tensor in tensors.items() if tensor is not None}, "in")
    message = error_of("import", "in", "--from", source, "--output", "out", *options)
    assert not Path("out").exists()
    return message


def assert_reproduces(source, *options):
    recorded = FIXTURES / f"{source}.io.safetensors"
    output_of("run", "out", "--input", recorded, "--output", "y", *options)
    assert_close(load_file("y")["y"], load_file(recorded)["y"])


def weight(layer, in_features):
    return dense_result(layer, np.eye(in_features)).T


def lokr(rank, dtype=np.float32):
    whole = {"lokr_w2": normal(7, 6, dtype=dtype)}
    pair = {"lokr_w2_a": normal(7, rank or 1, dtype=dtype), "lokr_w2_b": normal(rank or 1, 6, dtype=dtype)}
    return {"lokr_w1": normal(3, 5, dtype=dtype)} | (pair if rank else whole)


@pytest.mark.parametrize("source", SOURCES)
def test_reproduces_the_library_with_metadata_or_options(source):
    output_of("import", FIXTURES / f"{source}.safetensors", "--from", source, "--output", "out")
    assert_reproduces(source)
    imported(source, saved(source), *options_of(source))
    assert_reproduces(source)


@pytest.mark.parametrize("source", SOURCES)
def test_whole_models_keep_their_other_tensors(source):
    dense = {
        "embed.weight": normal(9, 4, dtype=np.float16),
        "norm.bias": np.float32([np.nan, -0.0]),
        "step": np.array(7),
    }
    model = named("h.2.layer", saved(source)) | named("h.10.layer", saved(source)) | dense
    layers, written = imported(source, model, *options_of(source), metadata={"format": "pt"})
    assert len(layers) == 2
    for name in layers:
        assert_reproduces(source, "--layer", name)
    others = {
        key
        for key in written
        if not key.startswith(tuple(f"{name}.{end}" for name in layers for end in ("cores", "bias")))
    }
    assert others == dense.keys() | {key for key in model if "base_module" in key}
    for key in others:
        assert (written[key].dtype, written[key].tobytes()) == (model[key].dtype, model[key].tobytes())
    assert safe_open("out", "np").metadata() == {"format": "pt"}


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ("torch-mpo", ["in_modes"]),
        ("torch-mpo", ["out_modes"]),
        ("comera", ["prune_mask"]),
        ("comera", ["threshold"]),
        ("loretta", ["in_features", "out_features"]),
        ("tt-lora", ["alpha"]),
        ("tt-lora", ["alpha", "in_features", "out_features"]),
        ("peft-lokr", ["alpha"]),
        ("peft-lokr", ["r"]),
    ],
)
def test_a_missing_value_names_its_option(source, missing):
    message = refusal(source, saved(source), *options_of(source, without=missing))
    assert f"give --{missing[0].replace('_', '-')}" in message


@pytest.mark.parametrize(
    ("source", "real_source", "message"),
    [
        ("torchtt", "torch-mpo", "has shape [6, 16], but a torchtt core has 4 axes"),
        ("torch-mpo", "torchtt", "but a torch-mpo core has 2 axes"),
        ("tt-llm", "tt-lora", "but a tt-llm core has 4 axes"),
        ("tt-lora", "tt-llm", "but a tt-lora core has 3 axes"),
        ("loretta", "comera", "try --from comera"),
        ("comera", "loretta", "try --from loretta"),
        ("lokr", "peft-lokr", "try --from peft-lokr"),
        ("peft-lokr", "lokr", "try --from lokr"),
        ("torchtt", "tt-llm", 'there is no torchtt layer, expected tensors NAME.cores.0; the tensors are: "bias"'),
    ],
)
def test_the_wrong_source_is_refused(source, real_source, message):
    assert message in refusal(source, saved(real_source))


@pytest.mark.parametrize(
    ("source", "changes", "options", "message"),
    [
        ("tt-llm", {"tt_cores.1": None}, [], 'tensor "tt_cores.1" is missing'),
        ("tt-llm", {"tt_cores.3": None}, [], "cores.2 has right rank 3, expected 1"),
        ("tt-llm", {"tt_cores.0": normal(1, 4, 2, 5, dtype=np.int8)}, [], "has dtype I8, expected F64"),
        ("tt-llm", {"tt_cores.0": normal(1, 0, 2, 5)}, [], "expected every size to be at least 1"),
        ("tt-llm", {"bias": normal(119)}, [], '"bias" has shape [119], expected [120]'),
        ("tt-llm", {"cores.4": normal(2)}, [], 'tensor "cores.4" is no part of the layer'),
        ("tt-llm", {}, ["--alpha=2"], "tt-llm takes no --alpha"),
        ("tt-llm", {}, ["--in-features=120"], "--in-features is 120, but the cores have 192"),
        ("tt-llm", {}, ["--skip=up"], 'the pattern "up" of --skip matches no layer'),
        ("tensorly", {"weight.factors.factor_0": normal(1, 2, 5, 4, 6)}, [], "a tensorly core has 4 axes"),
        ("torch-mpo", {}, ["--in-modes=6,4,5"], "core 0 has shape [6, 16], which does not fit --in-modes [6, 4, 5]"),
        ("torch-mpo", {}, ["--in-modes=24,5"], "expected 3 modes each"),
        ("torch-mpo", {}, ["--in-modes=4,0,5"], '--in-modes is "4,0,5", expected positive integers'),
        ("comera", {"tensor.rank_parameters.2": None}, [], '"tensor.rank_parameters.2" is missing'),
        ("comera", {"tensor.rank_parameters.2": normal(8)}, [], "has shape [8], expected [9]"),
        ("comera", {}, ["--prune-mask=maybe"], "expected true or false"),
        ("loretta", {}, ["--in-features=97"], "--in-features 97 times --out-features 40 is not 3840"),
        ("loretta", {}, ["--in-features=40", "--out-features=96"], "cannot be split at --in-features 40"),
        ("tt-lora", {}, ["--in-features=12", "--out-features=240"], "falls inside a core"),
        ("tt-lora", {"tt_cores.1": normal(5, 4, 6)}, [], "cores.1 has left rank 5, expected 4"),
        ("tt-lora", {"bias": normal(40)}, [], 'tensor "bias" is no part of the layer'),
        ("tt-lora", {}, ["--alpha=nan"], '--alpha is "nan", expected a finite number'),
        ("tt-lora", {}, ["--alpha=up=2"], 'the pattern "up" of --alpha matches no layer'),
        ("lokr", {"lycoris_proj.alpha": None}, [], "give --alpha"),
        ("lokr", {"lycoris_proj.lokr_w2_b": normal(4, 12)}, [], "expected the inner rank 3 in both"),
        ("lokr", {"lycoris_proj.lokr_w2": normal(14, 12)}, [], 'lokr_w2" has no place in a lokr layer'),
        ("lokr", {"lycoris_proj.dora_scale": normal(140)}, [], 'dora_scale" has no place'),
        ("peft-lokr", {}, ["--r=4"], "--r is 4, but the factors have the inner rank 2"),
    ],
)
def test_bad_input(source, changes, options, message):
    assert message in refusal(source, saved(source) | changes, *options_of(source), *options)


def test_the_input_is_not_overwritten():
    save_file(saved("tt-llm"), "in")
    assert "it is the input" in error_of("import", "in", "--from", "tt-llm", "--output", "in")


def test_twelve_square_cores_are_ordered_by_number_and_swapped():
    layer = random_layer((2, 1) * 6, (2, 1) * 6, range(2, 13))
    t3nsor = {f"parameters.{k}": layer[f"cores.{k}"].swapaxes(1, 2).copy() for k in range(12)}
    np.testing.assert_equal(imported("t3nsor", t3nsor | {"bias": layer["bias"]})[1], layer)


def test_qtensorformer_counts_from_one():
    layer, beside = random_layer(), {"core_norm.weight": normal(3)}
    stored = {f"core{k + 1}": layer[f"cores.{k}"] for k in range(3)} | {"bias": layer["bias"]}
    np.testing.assert_equal(imported("qtensorformer", named("up", stored | beside))[1], named("up", layer | beside))


@pytest.mark.parametrize("out_features", [24, 12])
def test_the_reconstruction_wrapper_has_outputs_first(out_features):
    tensors = saved("tt-lora")
    whole = np.einsum("aib,bjc,ckd,dle,emf->ijklm", *[tensors[f"tt_cores.{k}"] for k in range(5)], optimize=True)
    _, written = imported("tt-lora-reconstruction", tensors, "--alpha=3", f"--out-features={out_features}")
    assert_close(weight(written, whole.size // out_features), 3 * whole.reshape(out_features, -1))


@pytest.mark.parametrize(("prune_mask", "gate"), [("true", [0, 0, 2]), ("false", [1, 1, 1])])
def test_gates_at_the_threshold_count_as_zero(prune_mask, gate):
    first, second = normal(1, 4, 3), normal(3, 5, 1)
    tensors = {"factors.0": first, "factors.1": second, "rank_parameters.0": np.float32([0.1, -1, 2])}
    _, written = imported("comera", named("tensor", tensors), f"--prune-mask={prune_mask}", "--threshold=0.1")
    assert written.keys() == {"cores.0", "cores.1"}
    assert_close(weight(written, 4), (first[0] * gate @ second[:, :, 0]).T)


def test_a_loretta_adapter_needs_its_scale():
    adapter = named("q.lora_A", saved("loretta")) | named("q.lora_B", saved("loretta"))
    assert "give --scale" in refusal("loretta", adapter, "--in-features=96")
    layers, written = imported("loretta", adapter, "--in-features=96", "--scale=4")
    assert [layer["scale"] for layer in layers.values()] == [1, 4]
    for part in ("cores.0", "bias"):
        np.testing.assert_equal(written[f"q.lora_B.{part}"], 4 * written[f"q.lora_A.{part}"])


def test_each_lokr_layer_has_its_own_scale():
    alpha = {"alpha": np.array(2, np.float32)}
    model = named("one", lokr(1) | alpha) | named("four", lokr(4) | alpha) | named("whole", lokr(None) | alpha)
    layers, written = imported("lokr", model)
    for name, scale in {"one": 2, "four": 0.5, "whole": 1}.items():
        assert (layers[name]["scale"], layers[name]["in_modes"], layers[name]["out_modes"]) == (scale, [5, 6], [3, 7])
        np.testing.assert_equal(written[f"{name}.cores.0"][0, :, :, 0], scale * normal(3, 5))
    rows = [line.split() for line in output_of("import", "in", "--from", "lokr", "--output", "out").splitlines()]
    assert [(row[0], row[-1]) for row in rows[1:4]] == [("four", "0.5"), ("one", "2"), ("whole", "1")]


def test_both_lokr_factors_may_be_pairs():
    left, right, second = normal(3, 2), normal(2, 5), lokr(2)
    del second["lokr_w1"]
    _, written = imported("lokr", second | {"lokr_w1_a": left, "lokr_w1_b": right}, "--alpha=3")
    assert_close(weight(written, 30), 1.5 * np.kron(left @ right, second["lokr_w2_a"] @ second["lokr_w2_b"]))


def test_a_convolution_can_be_skipped():
    convolution = named("conv", lokr(None) | {"lokr_w2": normal(7, 6, 3, 3)})
    assert "--skip" in refusal("lokr", saved("lokr") | convolution)
    _, written = imported("lokr", saved("lokr") | convolution, "--skip", "con*")
    np.testing.assert_equal({key: written[key] for key in convolution}, convolution)
    assert_reproduces("lokr")


def test_options_come_before_metadata_and_that_before_the_adapter_config():
    config = {"alpha": 8, "r": 4, "rank_pattern": {"q": 2}, "alpha_pattern": {r"^h\.\d\.k": 1}}
    Path("adapter_config.json").write_text(json.dumps(config))
    ranks = {"h.0.k": 4, "h.0.q": 2, "h.0.qq": None}
    model = {k: v for name, rank in ranks.items() for k, v in named(f"base_model.model.{name}", lokr(rank)).items()}

    def scales(*options, metadata=None):
        return [layer["scale"] for layer in imported("peft-lokr", model, *options, metadata=metadata)[0].values()]

    assert scales() == [0.25, 4, 2]
    assert scales(metadata={"alpha": "4", "base_model.model.h.0.q.alpha": "6"}) == [1, 3, 1]
    assert scales("--alpha=12", "--alpha=*.k=2", metadata={"alpha": "4"}) == [0.5, 6, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a JSON object"),
        ('{"r": "2"}', "r is of type string"),
        ('{"rank_pattern": {"(": 1}}', "not a regular"),
    ],
)
def test_a_broken_adapter_config(text, message):
    Path("adapter_config.json").write_text(text)
    assert message in refusal("peft-lokr", saved("peft-lokr"))


@pytest.mark.parametrize(
    ("stored", "alpha", "expected"),
    [
        (np.float16, 4, np.float16),
        (np.float16, 2.3, np.float32),
        (np.float16, 2**20, np.float32),
        (np.float16, 2**-20, np.float32),
        (np.float32, 2.3, np.float32),
        (np.float32, 1e40, np.float64),
        (np.float64, 2.3, np.float64),
    ],
)
def test_the_dtype_widens_only_when_it_must(stored, alpha, expected):
    tensors = lokr(None, stored)
    _, written = imported("peft-lokr", tensors, f"--alpha={alpha}", "--r=1")
    assert {tensor.dtype.type for tensor in written.values()} == {expected}
    exact = alpha * np.kron(tensors["lokr_w1"].astype(np.float64), tensors["lokr_w2"])
    assert_close(weight(written, 30), exact, bound=1e-7)
