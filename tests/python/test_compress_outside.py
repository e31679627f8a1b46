"""TT-SVD against TensorLy's."""

import pytest
import torch

from reference import linear_of, relative_error
from ttfuse import TTLinear

tensor_train_matrix = pytest.importorskip("tensorly.decomposition").tensor_train_matrix


@pytest.mark.parametrize(("modes", "rank"), [((20, 20), 12), ((8, 8, 8), 20), ((4, 4, 4, 4), 9)])
def test_the_error_is_tensorlys(modes, rank):
    width = torch.tensor(modes).prod().item()
    weight = TTLinear(width, width, 2 * rank, modes, modes).to_dense().detach()
    ours = TTLinear.from_linear(linear_of(weight), rank, modes, modes)
    theirs = tensor_train_matrix(weight.numpy().reshape(modes + modes), [1, *ours.bonds, 1]).to_matrix()
    assert relative_error(ours.to_dense(), weight) == pytest.approx(
        relative_error(torch.tensor(theirs), weight), rel=0.01
    )
