"""A package, so that the shared cluster ends with these tests."""
