"""Turning the validation layer on, and hearing what it says."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from gpuq._errors import UnsupportedError
from gpuq.device.api import VK, Api, Arena, CData, as_text, as_version, ffi

OnMessage = Callable[[Literal["error", "warning"], str, str], object]

LAYER = "VK_LAYER_KHRONOS_validation"

_SETTINGS = {
    "validate_sync": True,
    "syncval_shader_accesses_heuristic": True,  # without it, kernels' accesses go unchecked
    "enable_message_limit": False,  # with it, a fault stops being reported after ten times
}

# A loader older than the layer provokes this by itself, as it fills its table of functions.
_LOADER_NOISE = "WARNING-vkGetDeviceProcAddr-device"


class Validation:
    """What an instance must be created with. It has to outlive that instance."""

    def __init__(self, api: Api, on_message: OnMessage | None) -> None:
        layers = api.enumerate("vkEnumerateInstanceLayerProperties", "VkLayerProperties")
        versions = [layer.specVersion for layer in layers if as_text(layer.layerName) == LAYER]
        if not versions:
            raise UnsupportedError(
                f"Validation needs {LAYER}, which was not found. Install it with `conda install "
                "-c conda-forge vulkan-validation-layers` or `apt install vulkan-validationlayers`."
            )
        self.version = as_version(versions[0])
        self._arena = Arena()
        self._on_message = on_message
        extension, settings = self._settings(api)
        self.extensions = ["VK_EXT_debug_utils", extension]  # the last is the layer's own
        self.structs = [settings]
        if on_message is not None:
            self._callback = ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", self._hear)
            # This one hears only the creation and destruction of the instance.
            self.structs.append(self.messenger_info())

    def messenger_info(self) -> CData:
        return self._arena.struct(
            "VkDebugUtilsMessengerCreateInfoEXT",
            messageSeverity=VK.DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | VK.DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=VK.DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
            pfnUserCallback=self._callback,
        )

    def _hear(self, severity: int, _types: int, data: CData, _user: CData) -> int:
        assert self._on_message is not None
        message_id = as_text(data.pMessageIdName)
        if message_id != _LOADER_NOISE:
            is_error = severity & VK.DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT
            self._on_message("error" if is_error else "warning", message_id, as_text(data.pMessage))
        return 0  # VK_FALSE: the call goes on to the driver

    def _settings(self, api: Api) -> tuple[str, CData]:
        arena = self._arena
        offered = api.enumerate(
            "vkEnumerateInstanceExtensionProperties", "VkExtensionProperties", LAYER.encode()
        )
        if all(as_text(each.extensionName) != "VK_EXT_layer_settings" for each in offered):
            return "VK_EXT_validation_features", arena.struct(
                "VkValidationFeaturesEXT",
                enabledValidationFeatureCount=1,
                pEnabledValidationFeatures=arena.array(
                    "VkValidationFeatureEnableEXT",
                    [VK.VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT],
                ),
            )
        settings = [
            {
                "pLayerName": arena.data(LAYER.encode()),
                "pSettingName": arena.data(name.encode()),
                "type": VK.LAYER_SETTING_TYPE_BOOL32_EXT,
                "valueCount": 1,
                "pValues": arena.array("VkBool32", [value]),
            }
            for name, value in _SETTINGS.items()
        ]
        return "VK_EXT_layer_settings", arena.struct(
            "VkLayerSettingsCreateInfoEXT",
            settingCount=len(settings),
            pSettings=arena.array("VkLayerSettingEXT", settings),
        )
