"""The bar chart of a run: each system's time as a multiple of tracejit's, a panel for a group."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FormatStrFormatter, NullFormatter

from bench.markdown import number
from bench.results import Failure, Row
from bench.systems import BASELINE, SUBJECT, SYSTEMS
from bench.tables import label, systems_of

# The Okabe-Ito palette, which stays distinct to colour-blind readers.
PALETTE = [
    "#999999",
    "#000000",
    "#56b4e9",
    "#0072b2",
    "#e69f00",
    "#d55e00",
    "#f0e442",
    "#cc79a7",
    "#009e73",
]
COLOURS = dict(zip(SYSTEMS, PALETTE, strict=True))
BAR_INCHES = 0.13


def others(rows: list[Row]) -> list[str]:
    return [system for system in systems_of(rows) if system != SUBJECT]


def draw_panel(axes: Axes, rows: list[Row]) -> None:
    systems = others(rows)
    thickness = 1 / (len(systems) + 1)
    for line, row in enumerate(rows):
        for place, system in enumerate(systems):
            height = line + thickness * (place + 1) - 0.5
            if lead := row.lead(system):
                # Bars start at parity: on a log axis they have no other natural origin.
                axes.barh(height, lead - 1, thickness, left=1, color=COLOURS[system])
                text = number(lead)
            else:
                failed = system if isinstance(row.outcomes[system], Failure) else SUBJECT
                text = f"{failed}: {row.outcomes[failed].verdict}"
            tip = max(lead or 1, 1), height
            axes.annotate(text, tip, (3, 0), textcoords="offset points", va="center", size=7)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [label(row) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_title(f"{rows[0].workload.group}: {rows[0].setting}", loc="left", size=10)
    axes.spines[["top", "right"]].set_visible(False)


def draw(rows: list[Row], path: Path) -> None:
    panels: dict[object, list[Row]] = {}
    for row in rows:
        panels.setdefault((row.setting, row.workload.group), []).append(row)
    heights = [BAR_INCHES * len(panel) * (len(others(panel)) + 1) for panel in panels.values()]
    figure = Figure(figsize=(9, sum(heights) + 0.35 * len(heights) + 1.1), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, panel in zip(grid.flat, panels.values(), strict=True):
        draw_panel(axes, panel)

    leads = [1.0, *(row.lead(system) or 1.0 for row in rows for system in row.outcomes)]
    bottom = grid.flat[-1]
    bottom.set_xlim(min(leads) / 1.3, max(leads) * 2)
    bottom.set_xscale("log")
    bottom.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    bottom.xaxis.set_minor_formatter(NullFormatter())
    bottom.set_xlabel(f"Time of a warm call over {SUBJECT}'s (above 1, {SUBJECT} is faster)")
    names = {BASELINE: f"{BASELINE} (value alone)"}
    patches = [Patch(color=COLOURS[s], label=names.get(s, s)) for s in others(rows)]
    figure.legend(handles=patches, loc="outside upper center", ncols=6, frameon=False, fontsize=8)
    figure.savefig(path, dpi=120)
