"""When and where jobs run.

Unless a class says otherwise, the lock in `core.monitor` guards it. A module with a `.pxd` file
beside it is on the dispatch path: an attribute added to one of its classes is declared there too.
"""
