from server.conftest import rig, rigged  # noqa: F401
