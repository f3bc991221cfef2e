"""The report of a run in Markdown."""

from collections.abc import Callable, Iterator
from itertools import product
from statistics import geometric_mean, median

from bench.markdown import MISSING, number, table
from bench.results import Failure, Figures, Row
from bench.systems import BASELINE, OURS, SUBJECT, SYSTEMS
from bench.workloads import GROUPS, ROLES

MICROSECOND = 1e-6
MEGABYTE = 1e6


def systems_of(rows: list[Row]) -> list[str]:
    return [system for system in SYSTEMS if any(system in row.outcomes for row in rows)]


def label(row: Row) -> str:
    name, role = row.workload.name, row.workload.role
    return name if role == "core" else f"{name} ({role.replace('_', ' ')})"


def cells(row: Row, systems: list[str], show: Callable[[Figures], str]) -> Iterator[str]:
    for outcome in map(row.outcomes.get, systems):
        if isinstance(outcome, Figures):
            yield show(outcome)
        else:
            yield outcome.verdict if outcome else MISSING


def by_system(rows: list[Row], show: Callable[[Figures], str]) -> str:
    systems = systems_of(rows)
    return table(["workload", *systems], ([label(r), *cells(r, systems, show)] for r in rows))


def warm_times(rows: list[Row]) -> str:
    systems = systems_of(rows)
    lines = (
        [
            label(row),
            *cells(row, systems, lambda figures: number(figures.seconds, MICROSECOND)),
            number(row.lead(row.fastest_peer())),
            number(row.lead(BASELINE)),
        ]
        for row in rows
    )
    return table(["workload", *systems, "lead on fastest peer", "lead on numpy"], lines)


def overall(combine: Callable[..., float], leads: list[float | None]) -> str:
    """Nothing if a lead is missing: a figure for only the workloads that ran would flatter."""
    return number(combine(leads) if all(leads) else None)


def mean_leads(rows: list[Row]) -> str:
    lines = []
    for system, role, group in product(OURS, ROLES, GROUPS):
        members = [r for r in rows if (r.workload.group, r.workload.role) == (group, role)]
        if any(system in row.outcomes for row in members):
            on_peers = [row.lead(row.fastest_peer(), system) for row in members]
            on_numpy = [row.lead(BASELINE, system) for row in members]
            leads = overall(geometric_mean, on_peers), overall(min, on_peers)
            name = f"{system}: {group}, {role}"
            lines.append([name, str(len(members)), *leads, overall(geometric_mean, on_numpy)])
    return table(["set", "workloads", "mean on fastest peer", "lowest", "mean on numpy"], lines)


def start_times(rows: list[Row]) -> str:
    lines = []
    for system in systems_of(rows):
        outcomes = (row.outcomes.get(system) for row in rows)
        if times := [o.start_seconds for o in outcomes if isinstance(o, Figures)]:
            lines.append([system, number(median(times))])
    return table(["system", "seconds"], lines)


def failures(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        for system, outcome in row.outcomes.items():
            if isinstance(outcome, Failure):
                yield f"- {system}, {row.workload.name}, {outcome.verdict}: {outcome.reason}"


def memory(figures: Figures) -> str:
    return f"{number(figures.peak_bytes, MEGABYTE)} ({number(figures.kept_bytes, MEGABYTE)})"


def kernel_shares(rows: list[Row]) -> list[list[str]]:
    return [
        [
            f"{label(row)}: {kernel['kernel']}",
            number(kernel["seconds"], MICROSECOND),
            number(kernel["bytes"], MEGABYTE),
            f"{kernel['share']:.0%}",
        ]
        for row in rows
        for kernel in getattr(row.outcomes.get(SUBJECT), "kernels", None) or ()
    ]


def sections(rows: list[Row]) -> Iterator[tuple[str, str]]:
    """The titles and bodies for the rows of one setting."""
    yield "Leads: the other's time over ours, as geometric means", mean_leads(rows)
    for group in GROUPS:
        if members := [row for row in rows if row.workload.group == group]:
            yield f"Warm call, {group} group (us; numpy is the value alone)", warm_times(members)
    if shares := kernel_shares(rows):
        heading = ["kernel", "us", "MB read and written", "share"]
        yield "Each kernel's share of the bandwidth of a copy", table(heading, shares)
    yield "Import and a trivial first step", start_times(rows)
    yield "First call after that (s)", by_system(rows, lambda f: number(f.first_seconds))
    scratch = by_system(rows, lambda figures: number(figures.scratch_bytes, MEGABYTE))
    yield "Scratch by the system's own account (MB)", scratch
    yield "Peak memory beyond arguments and results (MB; kept in brackets)", by_system(rows, memory)
    if notes := "\n".join(failures(rows)):
        yield "Not measured", notes


def across_settings(rows: list[Row]) -> str:
    lines: dict[str, list[str]] = {}
    for row in rows:
        times = cells(row, [SUBJECT], lambda figures: number(figures.seconds, MICROSECOND))
        lines.setdefault(label(row), [label(row)]).extend(times)
    return table(["workload", *dict.fromkeys(str(row.setting) for row in rows)], lines.values())


def report(rows: list[Row], context: dict[str, str]) -> str:
    parts = ["# Benchmarks", "\n".join(f"- {name}: {fact}" for name, fact in context.items())]
    settings = dict.fromkeys(row.setting for row in rows)
    for setting in settings:
        parts.append(f"## At {setting}")
        for title, body in sections([row for row in rows if row.setting == setting]):
            parts += [f"### {title}", body]
    if len(settings) > 1:
        parts += [f"## Warm call of {SUBJECT} at each setting (us)", across_settings(rows)]
    return "\n\n".join(parts) + "\n"
