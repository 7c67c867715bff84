"""One module per contestant, each with `device_name()` and a list of `CASES`.

All but the C floor also have `first_result()`, which runs one dispatch on fresh counters and
returns them. `startup` times the import and that call, so the import sets up nothing else.
"""
