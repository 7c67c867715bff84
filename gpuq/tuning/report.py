"""What a search tells its user: how far it is, and what it left out."""

from __future__ import annotations

import sys
from collections import defaultdict
from typing import Any

from gpuq._warn import warn

_MOST_REASONS = 12
_MOST_NAMES = 4
_MOST_LINES = 3  # of one reason, which may be a compiler's whole log


class Report:
    """It may import tqdm, so make it on a thread."""

    def __init__(self, title: str, steps: int) -> None:
        self._title = title
        self._dropped: dict[str, list[str]] = defaultdict(list)
        self._bar: Any = None
        if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
            from tqdm.auto import tqdm

            self._bar = tqdm(desc=f"tuning {title}", total=steps, unit="step", leave=False)

    def tick(self) -> None:
        if self._bar is not None:
            self._bar.update()

    def drop(self, name: str, reason: str) -> None:
        lines = reason.removeprefix(f"{self._title}: ").splitlines()[:_MOST_LINES]
        self._dropped["\n    ".join(lines)].append(name)

    def warn(self, text: str) -> None:
        warn(f"Tuning {self._title}: {text}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        if not self._dropped:
            return
        lines = [f"  {_listing(names)}: {reason}" for reason, names in self._dropped.items()]
        if len(lines) > _MOST_REASONS:
            lines[_MOST_REASONS:] = ["  and more."]
        count = sum(map(len, self._dropped.values()))
        self.warn(f"rejected {count} variant{'s' * (count > 1)}.\n" + "\n".join(lines))


def _listing(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return "; ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
