"""Source -> SPIR-V -> signature -> packed arguments. Nothing here touches Vulkan or waits."""
