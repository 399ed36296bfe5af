"""Write the stored results into the performance page, between its markers and nowhere else."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import chart, results
from benchmarks.sections import Goal, Section, figure, markdown


def replace_block(page: str, name: str, text: str) -> str:
    opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
    before, opened, rest = page.partition(opening)
    _, closed, after = rest.partition(closing)
    if not (opened and closed):
        raise ValueError(f"the page needs the markers {opening} and {closing}")
    return f"{before}{opening}\n{text}\n{closing}{after}"


def goal_table(goals: Sequence[Goal]) -> str:
    lines = [
        [
            goal.text,
            f"{'at least' if goal.at_least else 'at most'} {goal.bound:g}",
            figure(goal.value) + (f" ({goal.where})" if goal.where else ""),
            "met" if goal.met else "**missed**",
        ]
        for goal in goals
    ]
    return markdown(["figure", "goal", "measured", "verdict"], lines)


def _machine_line(machine: dict[str, Any]) -> str:
    return f"{machine['cpu']}, {machine['isa']}, {machine['threads']} threads"


def write(path: Path, folder: Path, sections: Sequence[Section]) -> list[Goal]:
    """Rewrite the page's tables and its chart, and return the verdicts."""
    stored = {section.name: result for section in sections if (result := results.load(folder, section))}
    if not stored:
        return []
    machine = next(iter(stored.values())).machine
    page, goals = path.read_text(encoding="utf-8"), []
    for section in sections:
        if result := stored.get(section.name):
            text = section.render(result.rows)
            if missing := [case for case in section.cases if case not in result.rows]:
                text += f"\n\nNot measured: {', '.join(missing)}."
            if _machine_line(result.machine) != _machine_line(machine):
                text += f"\n\nMeasured on {_machine_line(result.machine)}."
            page = replace_block(page, section.name, text)
            goals += section.goals(result.rows)

    versions = ", ".join(f"{package} {version}" for package, version in machine["versions"].items())
    summary = [f"Measured on {_machine_line(machine)}, with {versions}."]
    if compared := {mode: stored[mode].rows for mode in ("training", "inference") if mode in stored}:
        picture = path.with_suffix(".png")
        chart.draw(compared, _machine_line(machine)).savefig(picture, dpi=110)
        summary.append(f"![timlpy's speed and memory against the best peer for each model]({picture.name})")
    path.write_text(
        replace_block(page, "summary", "\n\n".join([*summary, goal_table(goals)])), encoding="utf-8"
    )
    return goals
