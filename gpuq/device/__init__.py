"""The Vulkan layer: devices, raw memory, pipelines and queues. It has no policy and no async.

A packed batch goes down (see `commands`), and a timeline value and timestamps come back.
Importing this package needs no Vulkan loader, and loads no cffi.
"""
