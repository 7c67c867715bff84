"""One module per contestant, each with `device_name()` and a list of `CASES`.

All but the C floor also have `first_result()`, which runs one dispatch on fresh counters and
returns them. `startup` times the import and that call, so the import sets up nothing else.
"""

import importlib
import sys
from types import ModuleType


def load(name: str) -> ModuleType:
    if name == "slangpy":  # it imports any torch it finds, and those seconds are not its own
        sys.modules["torch"] = None  # type: ignore[assignment]
    return importlib.import_module(f"{__name__}.run_{name}")
