"""The GPU benchmark's tables. Nothing here is timed."""

import pytest

pytest.importorskip("matplotlib")

from benchmarks import gpu
from benchmarks.workloads import SIX


def test_a_loss_and_a_missed_goal_are_shown():
    def seconds(ours):
        return {"pytorch": 0.002, "float32": ours, "float16": 0.003, "gles": 0.005}

    rows = {name: {"1": seconds(0.001), "64": seconds(0.004)} for name in (*SIX, *gpu.OTHERS)}
    text, goals = gpu.render({"machine": "some GPU", "rows": rows})
    assert "goal" not in text
    text += gpu.goal_table(goals)
    assert "| `lenet` | 64 | 2.00 | 4.00 | **0.50 (loss)** | 3.00 | 5.00 | 1.25 |" in text
    assert "| at most 1.5 | 5.00 | **missed** |" in text
    assert "| at most 1.5 | 1.25 | met |" in text
    assert "| at least 2.8 | 2.00 | **missed** |" in text
    assert "| at least 2 | 0.500 | **missed** |" in text
