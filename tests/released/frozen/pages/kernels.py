





kernel = gpuq.Kernel(glsl_text)  # str is GLSL, bytes is SPIR-V
kernel = gpuq.Kernel.load("blur.comp", include=["lib"], defines={"RADIUS": 3})
wide = kernel.specialize({"TILE": 32}, local_size=(32, 8))
await wide.prepare()  # builds the pipeline ahead of first use
