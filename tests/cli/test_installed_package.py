"""What `cmake --install` leaves, used from outside the checkout."""

import shutil
import subprocess

import pytest
from command_line import REPO, output_of, random_layer
from safetensors.numpy import save_file


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", REPO / "build", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved é")


def test_the_command_loads_nothing_from_the_checkout(prefix):
    assert run(prefix / "bin/ttfuse", "--version") == output_of("--version")
    assert str(REPO) not in run("ldd", prefix / "bin/ttfuse")


def test_every_header_and_the_licence_are_there(prefix):
    def headers(root):
        return {path.relative_to(root) for path in root.glob("include/**/*")}

    assert headers(prefix) == headers(REPO)
    assert {path.name for path in prefix.glob("share/doc/ttfuse/*")} == {"LICENSE", "NOTICE"}


def test_the_examples_build_against_it(prefix, tmp_path):
    source, out, layer = shutil.copytree(REPO / "examples", tmp_path / "examples"), tmp_path / "out", tmp_path / "layer"
    run("cmake", "-S", source, "-B", out, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", out)
    save_file(random_layer(), layer)
    assert run(out / "run_layer") == output_of(program="run_layer")
    assert run(out / "run_file", layer) == output_of(layer, program="run_file")
