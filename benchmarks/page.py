"""Write the stored results into the pages, between their markers and nowhere else."""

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
    threads = "one thread" if machine["threads"] == 1 else f"{machine['threads']} threads"
    return f"{machine['cpu']}, {machine['isa']}, {threads}"


def write(paths: Sequence[Path], folder: Path, sections: Sequence[Section]) -> list[Goal]:
    """Rewrite each table on the page that has its markers, and the first one's chart. Return the verdicts."""
    stored = {section.name: result for section in sections if (result := results.load(folder, section))}
    if not stored:
        return []
    machine = next(iter(stored.values())).machine
    pages, goals = {path: path.read_text(encoding="utf-8") for path in paths}, []
    for section in sections:
        if result := stored.get(section.name):
            text = section.render(result.rows)
            if missing := [case for case in section.cases if case not in result.rows]:
                text += f"\n\nNot measured: {', '.join(missing)}."
            if _machine_line(result.machine) != _machine_line(machine):
                text += f"\n\nMeasured on {_machine_line(result.machine)}."
            path = next((path for path, page in pages.items() if f"bench:{section.name} " in page), paths[0])
            pages[path] = replace_block(pages[path], section.name, text)
            goals += section.goals(result.rows)

    versions = ", ".join(f"{package} {version}" for package, version in machine["versions"].items())
    summary = [f"Measured on {_machine_line(machine)}, with {versions}."]
    if compared := {mode: stored[mode].rows for mode in ("training", "inference") if mode in stored}:
        picture = paths[0].with_suffix(".png")
        chart.draw(compared, _machine_line(machine)).savefig(picture, dpi=110)
        summary.append(f"![timlpy's speed and memory against the best peer for each model]({picture.name})")
    pages[paths[0]] = replace_block(pages[paths[0]], "summary", "\n\n".join(summary))
    for path, page in pages.items():
        path.write_text(page, encoding="utf-8")
    return goals
