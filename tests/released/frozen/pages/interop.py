
















import ctypes
import gpuq

scheduler = gpuq.Scheduler.adopt(
    instance=app.instance,
    physical_device=app.physical_device,
    device=app.device,
    queue=app.queue,
    queue_family=app.queue_family,
    lock=app.lock,
    api_version=(1, 3),
    extensions=["VK_KHR_push_descriptor"],
    features=["timelineSemaphore", "robustBufferAccess"],
)





























































with scheduler:
    vk = gpuq.vulkan.handles()
    pointer, u64 = ctypes.c_void_p, ctypes.c_uint64
    look_up = ctypes.CFUNCTYPE(pointer, pointer, ctypes.c_char_p)(vk.get_instance_proc_addr)
    signature = ctypes.CFUNCTYPE(None, pointer, u64, u64, u64, ctypes.c_uint32)
    vkCmdFillBuffer = signature(look_up(vk.instance, b"vkCmdFillBuffer"))

    vertices = gpuq.vulkan.wrap(app.vertices, 1024, "uint32")
    sevens = gpuq.empty(1024, "uint32")

    def fill(recording):
        buffer, offset = recording.locate(sevens)
        vkCmdFillBuffer(recording.command_buffer, buffer, offset, sevens.nbytes, 7)

    gpuq.vulkan.record(fill, writes=[sevens])
    gpuq.copy(sevens, out=vertices)
    assert (await gpuq.download(vertices) == 7).all()
