"""`python -m gpuq`."""

import sys

from gpuq._cli import main

if __name__ == "__main__":
    sys.exit(main())
