"""The process that `startup` times: open a contestant, run one dispatch, read and check it."""

import os
import sys
import time

from . import contestants
from .case import verify


def main(contestant: str) -> None:
    module = contestants.load(contestant)
    verify(module.first_result(), 1, "the first result")
    print(f"first result at {time.monotonic()}", flush=True)
    if contestant != "gpuq":  # a peer's teardown is not on trial; gpuq's may write its caches
        os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
