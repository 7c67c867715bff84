"""Finding the Vulkan loader, and showing it the drivers and layers of a conda environment."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from gpuq._errors import NoDeviceError
from gpuq.device.api import CData, ffi

StrPath = str | os.PathLike[str]

INSTALL_DRIVER = (
    "Install your GPU's Vulkan driver: NVIDIA's comes with its graphics driver (in a container, "
    "set NVIDIA_DRIVER_CAPABILITIES=all), and AMD's and Intel's are in mesa-vulkan-drivers."
)
INSTALL_SOFTWARE = (
    "To run with no GPU: `conda install -c conda-forge mesa-lavapipe` or "
    "`apt install mesa-vulkan-drivers`."
)

LIBRARY = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(
    sys.platform, "libvulkan.so.1"
)
# Where Homebrew and the Vulkan SDK put the loader. macOS searches neither for a bare name.
_MAC_FOLDERS = ("/opt/homebrew/lib", "/usr/local/lib")
_INSTALL_LOADER = {
    "win32": "Install your GPU's driver, which brings it",
    "darwin": "Install it with `brew install vulkan-loader molten-vk` or the Vulkan SDK",
    "linux": "Install it with `apt install libvulkan1`, `dnf install vulkan-loader` or "
    "`conda install -c conda-forge libvulkan-loader`",
}
_environment_lock = threading.Lock()

# Python's shutdown must not unload the drivers: a kernel may still be running, or this may be a
# forked child, which shares their state with its parent.
_FLAGS = getattr(os, "RTLD_NOW", 0) | getattr(os, "RTLD_NODELETE", 0)


class Loader:
    """The loader at `path`, else the one under `sys.prefix`, else the system's."""

    def __init__(self, path: StrPath | None, driver: StrPath | None) -> None:
        if sys.maxsize < 1 << 32:  # the declarations make every handle a pointer
            raise NoDeviceError("This Python is 32-bit, but gpuq needs a 64-bit one. Install that.")
        if driver is not None and not os.path.exists(driver):
            raise NoDeviceError(
                f"The driver manifest {os.fspath(driver)!r} does not exist. Give the path of a "
                "JSON file such as /usr/share/vulkan/icd.d/nvidia_icd.json."
            )
        windows = sys.platform == "win32"
        self._prefix = Path(sys.prefix, "Library" if windows else "")
        own = self._prefix / ("bin" if windows else "lib") / LIBRARY
        if path is None:
            others = [Path(folder, LIBRARY) for folder in _MAC_FOLDERS if sys.platform == "darwin"]
            path = next((each for each in (own, *others) if each.exists()), LIBRARY)
        self._is_own = Path(path) == own
        self._driver = driver
        self.get_address = _open(os.fspath(path))[1]

    @contextlib.contextmanager
    def searching(self) -> Iterator[None]:
        """Set the loader's search paths for a while. It takes them only from the environment."""
        with _environment_lock:
            wanted = self._variables()
            before = {name: os.environ.get(name) for name in wanted}
            try:
                os.environ.update(wanted)
                yield
            finally:
                for name, value in before.items():
                    if value is None:
                        os.environ.pop(name, None)
                    else:
                        os.environ[name] = value

    def _variables(self) -> dict[str, str]:
        manifests = self._prefix / "share" / "vulkan"
        if self._driver is not None:
            # The second name is the one that loaders before 1.3.207 know.
            names = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"]
            variables = dict.fromkeys(names, os.path.abspath(self._driver))
            added = {}
        else:
            variables, added = {}, {"VK_ADD_DRIVER_FILES": manifests / "icd.d"}
        # A layer's manifest gives no folder for its library: only the loader beside it finds it.
        if self._is_own:
            layers = manifests / "explicit_layer.d"
            added["VK_ADD_LAYER_PATH"] = self._prefix / "bin" if sys.platform == "win32" else layers
        for name, folder in added.items():
            paths = [path for path in os.environ.get(name, "").split(os.pathsep) if path]
            # The loader searches /usr unasked, and a driver found twice is listed twice.
            listed = any(folder in (Path(path), Path(path).parent) for path in paths)
            if folder.is_dir() and not listed and sys.prefix not in ("/usr", "/usr/local"):
                variables[name] = os.pathsep.join([*paths, str(folder)])
        return variables


@functools.cache  # for good: cffi unloads a library that is no longer referred to
def _open(path: str) -> tuple[CData, CData]:
    try:
        library = ffi.dlopen(path, _FLAGS)
        return library, library.vkGetInstanceProcAddr
    except (OSError, AttributeError) as error:
        install = _INSTALL_LOADER.get(sys.platform, _INSTALL_LOADER["linux"])
        raise NoDeviceError(
            f"The Vulkan loader {path!r} cannot be loaded. {install}, or set GPUQ_LOADER to its "
            f"path. {INSTALL_SOFTWARE}"
        ) from error
