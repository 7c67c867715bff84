"""Pools, staging, and which place holds which bytes.

Nothing here knows about jobs. Unless a class says otherwise, the engine's lock guards it.
"""
