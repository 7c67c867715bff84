"""Pools, staging, and which memory holds which bytes.

Nothing here knows about jobs. Unless a class says otherwise, the scheduler's lock guards it.
"""
