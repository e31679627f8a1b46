"""A layer as plain matrix products and reshapes, which every runtime has and runs well."""

import math
from collections.abc import Sequence

from torch import Tensor

from ttfuse._composite import _merge

Group = Sequence[Tensor]  # Adjacent cores, which are merged into one.


def _modes(groups: Sequence[Group], axis: int) -> int:
    return math.prod(core.shape[axis] for group in groups for core in group)


def _elements(group: Group) -> int:
    return group[0].shape[0] * _modes([group], 1) * _modes([group], 2) * group[-1].shape[3]


def _multiply_adds(groups: Sequence[Group]) -> int:
    """For each token, if x meets the groups in this order."""
    return sum(_modes(groups[:k], 1) * _elements(group) * _modes(groups[k + 1 :], 2) for k, group in enumerate(groups))


def _cheapest(cores: Sequence[Tensor]) -> tuple[Sequence[Group], bool]:
    """The cores one by one, or two halves within a prepared layer's limit on size, and whether the left goes first."""
    singles: Sequence[Group] = [[core] for core in cores]
    limit = max(4 * sum(core.numel() for core in cores), _modes(singles, 1) * _modes(singles, 2) // 8)
    halves = [[cores[:k], cores[k:]] for k in range(1, len(cores))]
    groupings = [*[pair for pair in halves if sum(map(_elements, pair)) <= limit], singles]
    orders = [(groups, from_left) for groups in groupings for from_left in (True, False)]
    return min(orders, key=lambda order: _multiply_adds(order[0] if order[1] else order[0][::-1]))


def matmuls(x: Tensor, cores: Sequence[Tensor]) -> Tensor:
    """x W^T. Only constants are merged or transposed, and a runtime does that once, on loading."""
    groups, from_left = _cheapest(cores)
    state, columns = x, _modes(groups, 2) if from_left else 1
    for group in groups if from_left else reversed(groups):
        core = _merge(group)
        left, outs, ins, right = core.shape
        if from_left:  # The columns are the inputs still to come.
            matrix, columns = core.permute(1, 3, 0, 2).reshape(outs * right, left * ins), columns // ins
        else:  # They are the outputs so far.
            matrix = core.reshape(left * outs, ins * right)
        depth = matrix.shape[1]
        state = state.reshape(-1, depth) @ matrix.T if columns == 1 else matrix @ state.reshape(-1, depth, columns)
        columns *= 1 if from_left else outs
    return state.reshape(*x.shape[:-1], _modes(groups, 1))
