"""Tuning: `search` finds the fastest of some variants, `store` keeps the answer, `tune` is public.

Nothing is imported here, so that looking a result up does not load the search.
"""
