"""What the trainable and the frozen layer share: their description, declared ranks and dense form."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable

from torch import Tensor, nn

from ttfuse._composite import dense_weight


def checked_ranks(ranks: Iterable[int]) -> tuple[int, ...]:
    declared = sorted({operator.index(rank) for rank in ranks})
    if declared and declared[0] < 1:
        raise RuntimeError(f"the declared ranks are {declared}, expected each to be at least 1")
    return tuple(declared)


class TTModule(nn.Module, ABC):
    # Integers and not a buffer, so that checking a rank never waits for the device.
    _ranks: tuple[int, ...] = ()
    # The active rank of calls that give none. A plain attribute, because every call reads it.
    default_rank: int | None = None

    @abstractmethod
    def _weights(self) -> tuple[list[Tensor], Tensor | None]:
        """The cores and the bias, not copied."""

    def _declare(self, ranks: tuple[int, ...]) -> None:
        self._ranks = ranks

    @property
    def ranks(self) -> tuple[int, ...]:
        """The declared ranks. If there are any, every other active rank is refused."""
        return self._ranks

    @ranks.setter
    def ranks(self, ranks: Iterable[int]) -> None:
        self._declare(checked_ranks(ranks))

    def _sizes(self, axis: int) -> tuple[int, ...]:
        return tuple([core.shape[axis] for core in self._weights()[0]])

    @property
    def in_modes(self) -> tuple[int, ...]:
        return self._sizes(2)

    @property
    def out_modes(self) -> tuple[int, ...]:
        return self._sizes(1)

    @property
    def bonds(self) -> tuple[int, ...]:
        return self._sizes(0)[1:]

    @property
    def in_features(self) -> int:
        return math.prod(self.in_modes)

    @property
    def out_features(self) -> int:
        return math.prod(self.out_modes)

    def to_dense(self, active_rank: int | None = None) -> Tensor:
        """W at an active rank, shaped like nn.Linear's weight."""
        active_rank = self.default_rank if active_rank is None else active_rank
        return dense_weight(self._weights()[0], active_rank, self._ranks)

    def extra_repr(self) -> str:
        text = f"in_modes={self.in_modes}, out_modes={self.out_modes}, bonds={self.bonds}"
        return f"{text}, bias={self._weights()[1] is not None}" + (f", ranks={self._ranks}" if self._ranks else "")
