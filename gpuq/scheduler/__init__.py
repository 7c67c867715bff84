"""Jobs, their order, and when and where they run.

Unless a class says otherwise, its engine's lock guards it. A module with a `.pxd` file beside it
is on the dispatch path: an attribute added to one of its classes must be declared there too.
"""
