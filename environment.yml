# All that gpuq needs beyond pip's reach. scripts/run and scripts/test install it into .env/.
name: gpuq
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - libvulkan-loader>=1.4.341
  - libvulkan-headers>=1.4.341
  - vulkan-validation-layers>=1.4.341
  - mesa-lavapipe>=25
  - shaderc
  - glslang
  - spirv-tools
