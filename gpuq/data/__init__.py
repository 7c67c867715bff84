"""Buffers and images, and the calls that make them and move their bytes."""
