"""Random programs, and a run of one beside a numpy model that takes the calls one at a time."""

from support.programs.run import EVENTS, Run
from support.programs.steps import TIGHT_LIMIT, Actor, Region, Step, program
from support.programs.work import SHADERS

__all__ = ["EVENTS", "SHADERS", "TIGHT_LIMIT", "Actor", "Region", "Run", "Step", "program"]
