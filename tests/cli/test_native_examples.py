import numpy as np
import pytest
from command_line import dense_result, output_of, random_layer
from safetensors.numpy import save_file


def test_c_example():
    assert output_of(program="run_layer") == "rank 1: 1 2 3 5\nrank 2: 6 5 5 6\n"


def test_cpp_example(tmp_path):
    save_file(random_layer(), tmp_path / "layer")
    shape, *results = output_of(tmp_path / "layer", program="run_file").splitlines()
    assert shape == "4x3x5 -> 2x7x3, bonds 3x5"
    expected = dense_result(random_layer(), np.ones(60))[0]
    assert [float(line.split()[1]) for line in results] == pytest.approx([expected] * 2, rel=1e-4)
