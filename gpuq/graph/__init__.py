"""Graphs: jobs that are captured once, and replayed as kept commands."""
