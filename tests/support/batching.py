"""What the tests of `@batched` share."""

import functools
import inspect

import anyio
import pytest

from support.rig import PATIENCE

NEVER = 3600  # a `max_wait` that only a full batch can end


def on_both_loops(test):
    @pytest.mark.parametrize("backend", ["asyncio", "trio"])
    @functools.wraps(test)
    def run(backend, **fixtures):
        async def main():
            with anyio.fail_after(PATIENCE):
                await test(**fixtures)

        anyio.run(main, backend=backend)

    own = inspect.signature(test).parameters.values()
    backend = inspect.Parameter("backend", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = inspect.Signature([backend, *own])
    return run


async def call_all(function, items):
    """Each item's result or error, from concurrent calls."""
    outcomes = [None] * len(items)

    async def call(position):
        try:
            outcomes[position] = await function(items[position])
        except Exception as error:
            outcomes[position] = error

    async with anyio.create_task_group() as group:
        for position in range(len(items)):
            group.start_soon(call, position)
    return outcomes
