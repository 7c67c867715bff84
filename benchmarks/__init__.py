"""gpuq beside a plain C floor and its peers. Run `python -m benchmarks --help`."""
