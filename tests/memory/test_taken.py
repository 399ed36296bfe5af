"""The search for a free address, against trying every one."""

import itertools
import random

import pytest

from timlpy._memory.taken import Taken


def collides(placed, group, offset):
    return any(
        begins <= last and first <= ends and start < offset + size and offset < end
        for begins, ends, start, end in placed
        for first, last, size in group
    )


@pytest.mark.parametrize("unit", [1, 2**70])
def test_it_finds_the_lowest_free_offset(unit):
    draw = random.Random(0)

    def life():
        return sorted(draw.choices(range(12), k=2))

    for _ in range(30):
        taken, placed = Taken(), []
        for _ in range(15):
            start = draw.randrange(60)
            placed.append((*life(), start * unit, (start + draw.randint(1, 9)) * unit))
            taken.add(*placed[-1])
            group = [(*life(), draw.randint(1, 9) * unit) for _ in range(draw.randint(1, 3))]
            least = draw.randrange(20) * unit
            wanted = next(at for at in itertools.count(least, unit) if not collides(placed, group, at))
            assert taken.lowest_free(group, least) == wanted
