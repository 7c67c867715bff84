"""A run as Markdown: the figures, what went wrong, and the verdicts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .catalog import CONTESTANTS, FIGURES, SUITES, Result, Run
from .targets import Verdict, number


def markdown(run: Run, verdicts: list[Verdict]) -> str:
    parts = [run.subject, _summary(run)] if run.subject else [_summary(run)]
    if run.quick:
        parts.append("**Quick run: the sizes are far below those named, and prove nothing.**")
    for suite, workloads in SUITES.items():
        results = [result for result in run.results if result.figure.split(".")[0] in workloads]
        if results:
            parts.append(_figures(suite, results))
    parts += _problems(run)
    if verdicts:
        rows = [(v.target, v.wanted, v.measured, v.outcome) for v in verdicts]
        parts.append(_table(("target", "must reach", "measured", "verdict"), rows))
    return "\n\n".join(parts)


def _summary(run: Run) -> str:
    by_device = defaultdict(list)
    for contestant, device in run.devices.items():
        by_device[device].append(f"{contestant} ({run.seconds[contestant]:.0f} s)")
    return "\n".join(f"- {device}: {', '.join(names)}" for device, names in by_device.items())


def _figures(suite: str, results: list[Result]) -> str:
    columns = [name for name in CONTESTANTS if any(r.contestant == name for r in results)]
    rows = []
    for figure, (label, unit) in FIGURES.items():
        by_method: dict[str, dict[str, str]] = defaultdict(dict)
        for result in results:
            if result.figure == figure:
                by_method[result.method][result.contestant] = number(result.value)
        for index, (method, cells) in enumerate(by_method.items()):
            heading = "" if index else f"{label}, {unit}"
            rows.append((heading, method, *(cells.get(name, "") for name in columns)))
    return _table((suite, "method", *columns), rows)


def _problems(run: Run) -> list[str]:
    cases = defaultdict(list)
    for problem in run.problems:
        cases[problem.contestant, problem.kind, problem.detail].append(problem.case)
    return [
        f"**{contestant}: {kind}** in {', '.join(names)}:"
        + (f"\n```\n{detail}\n```" if "\n" in detail else f" {detail}")
        for (contestant, kind, detail), names in cases.items()
    ]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["|" + "".join(f" {cell} |" if cell else " |" for cell in r) for r in (header, *rows)]
    lines.insert(1, "|" + "---|" * len(header))
    return "\n".join(lines)
