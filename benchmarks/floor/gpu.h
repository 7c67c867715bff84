// The least Vulkan that the floor needs: one queue, one timeline, buffers and pipelines.
// Any failure ends the process, and nothing is ever freed.
#pragma once

#include <stddef.h>
#include <stdint.h>

// The declarations are written for cffi, and define a va_list that would clash with libc's.
#define va_list cffi_va_list
#include "vulkan.cdef.h"
#undef va_list

enum { EXIT_MISSING = 3 };  // the machine lacks something; run_c.py knows this code

typedef struct {
    VkDevice device;
    VkQueue queue;
    VkCommandPool pool;
    VkSemaphore timeline;
    uint64_t submitted;
} Gpu;

typedef struct {
    VkBuffer handle;
    uint32_t *words;  // null unless the host can see it
} Buffer;

typedef struct {
    VkPipeline pipeline;
    VkPipelineLayout layout;
} Kernel;

#define DEVICE_FUNCTIONS(X)                                                                    \
    X(vkAllocateCommandBuffers) X(vkAllocateMemory) X(vkBeginCommandBuffer)                    \
    X(vkBindBufferMemory) X(vkCmdBindPipeline) X(vkCmdCopyBuffer) X(vkCmdDispatch)             \
    X(vkCmdFillBuffer) X(vkCmdPipelineBarrier) X(vkCmdPushConstants)                           \
    X(vkCmdPushDescriptorSetKHR) X(vkCreateBuffer) X(vkCreateCommandPool)                      \
    X(vkCreateComputePipelines) X(vkCreateDescriptorSetLayout) X(vkCreatePipelineLayout)       \
    X(vkCreateSemaphore) X(vkCreateShaderModule) X(vkEndCommandBuffer)                         \
    X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) X(vkGetSemaphoreCounterValue)         \
    X(vkMapMemory) X(vkQueueSubmit) X(vkWaitSemaphores) X(vkCmdPipelineBarrier2KHR)             \
    X(vkCreateEvent) X(vkCmdSetEvent) X(vkCmdWaitEvents) X(vkCmdResetEvent)

// The driver's own entry points, which skip the loader's dispatch. All devices opened here are
// on one GPU, so they share them.
#define DECLARE(name) extern PFN_##name name##_;
DEVICE_FUNCTIONS(DECLARE)
#undef DECLARE

_Noreturn void quit(int code, const char *format, ...);

// Loads Vulkan, picks the best GPU, and returns its name.
const char *load_vulkan(const char *loader);
// Opens a logical device with one queue of the "general", "compute" or "transfer" family.
Gpu open_gpu(const char *family);

Buffer device_buffer(Gpu *gpu, size_t bytes);
Buffer host_buffer(Gpu *gpu, size_t bytes);
Buffer import_pages(Gpu *gpu, void *pages, size_t bytes);
Kernel load_kernel(Gpu *gpu, const char *path, uint32_t buffers, uint32_t scalars);

VkCommandBuffer new_commands(Gpu *gpu);
void begin(VkCommandBuffer commands);
void begin_reusable(VkCommandBuffer commands);
void barrier(VkCommandBuffer commands, VkFlags from_stage, VkFlags from_access, VkFlags to_stage,
             VkFlags to_access);
// Ends and submits the commands, and returns the timeline value that marks their end.
uint64_t submit(Gpu *gpu, VkCommandBuffer commands);
uint64_t submit_again(Gpu *gpu, VkCommandBuffer commands);
void block_until(Gpu *gpu, uint64_t value);
void spin_until(Gpu *gpu, uint64_t value);
