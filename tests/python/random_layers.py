"""Hypothesis strategies for small, awkward layers."""

import math

import torch
from hypothesis import strategies as st

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


@st.composite
def modes(draw, count):
    drawn = []
    for _ in range(count):
        room = 600 // math.prod(drawn)
        drawn.append(draw(st.sampled_from([mode for mode in (4, 1, 2, 3, 7, 8, 16, 43, 64) if mode <= room])))
    return draw(st.permutations(drawn))


@st.composite
def shapes(draw):
    count = draw(st.integers(1, 6))
    bonds = draw(st.lists(st.integers(1, 20), min_size=count - 1, max_size=count - 1))
    return draw(modes(count)), draw(modes(count)), bonds
