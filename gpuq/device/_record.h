/* Turns a packed batch into Vulkan commands and submits it. All of it runs without the GIL.
 *
 * commands.py defines the format. The batch's structure is checked here; the handles in it are the
 * caller's promise.
 */
#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The header is written for cffi, and declares a va_list of its own. */
#define va_list unused_va_list
#include "vulkan.cdef.h"
#undef va_list

static_assert(sizeof(VkBuffer) == 8, "gpuq needs a 64-bit Python");

enum { OP_DISPATCH = 1, OP_COPY, OP_FILL, OP_BARRIER, OP_MARK, OP_LABEL, OP_EXECUTE };
enum { OP_LOAD_IMAGE = 16, OP_STORE_IMAGE, OP_BASE, OP_STAMP };
enum { MAX_DESCRIPTORS = 64, MAX_PUSH_BYTES = 4096 };

/* What follows each opcode. Packed, so these can be read at any address. */
#pragma pack(push, 1)
typedef struct { uint32_t value; } Opcode;
typedef struct {
    VkPipeline pipeline;
    VkPipelineLayout layout;
    uint32_t set, count, sets, push;
} Header;
typedef struct { uint32_t binding, type; } Slot;
typedef struct { uint32_t x, y, z; VkBuffer buffer; uint64_t offset; } Groups;
typedef struct { uint32_t x, y, z; } Base;
typedef struct { VkDescriptorSet handle; } Set;
typedef struct { VkImage image; VkBuffer buffer; uint64_t offset; uint32_t x, y, z; } Texels;
typedef struct { VkBuffer buffer; uint64_t offset, size; } Descriptor;
typedef struct { VkBuffer src; uint64_t from; VkBuffer dst; uint64_t to, size; } Copy;
typedef struct { VkBuffer buffer; uint64_t offset, size; uint32_t word; } Fill;
typedef struct { VkCommandBuffer commands; } Execute;
typedef struct { VkQueryPool pool; uint32_t number, stage; } Stamp;
typedef struct { uint32_t src_stages, dst_stages, src_access, dst_access; } Barrier;
#pragma pack(pop)

#define FUNCTIONS(X) \
    X(vkBeginCommandBuffer) X(vkEndCommandBuffer) X(vkQueueSubmit) X(vkGetSemaphoreCounterValue) \
    X(vkResetQueryPool) X(vkGetQueryPoolResults) X(vkCmdBindPipeline) X(vkCmdPushConstants) \
    X(vkCmdPushDescriptorSetKHR) X(vkCmdDispatch) X(vkCmdCopyBuffer) X(vkCmdFillBuffer) \
    X(vkCmdPipelineBarrier) X(vkCmdWriteTimestamp) X(vkWaitSemaphores) \
    X(vkCmdBindDescriptorSets) X(vkCmdDispatchIndirect) X(vkCmdDispatchBase) \
    X(vkCmdCopyBufferToImage) X(vkCmdCopyImageToBuffer) X(vkCmdExecuteCommands) \
    X(vkCmdBeginDebugUtilsLabelEXT) X(vkCmdEndDebugUtilsLabelEXT)

/* The state of one pass over a batch. */
typedef struct {
    const char *at, *end;
    VkCommandBuffer target;
    VkQueryPool queries;
    uint32_t marks, marks_found;
    bool labelled;
    const Base *base; /* of the next dispatch */
    /* The previous dispatch, whose state is still bound. */
    VkPipeline pipeline;
    const Descriptor *descriptors;
    const char *push;
} Pass;

/* One queue, and the functions of its device. */
typedef struct {
#define DECLARE(name) PFN_##name name;
    FUNCTIONS(DECLARE)
    VkDevice device;
    VkQueue queue;
    VkSemaphore semaphore;
    uint32_t stages, access; /* those that this queue's barriers may name */
} Driver;

/* The next `size` bytes, or NULL if the batch ends first. */
static inline const void *take(Pass *pass, size_t size)
{
    if ((size_t)(pass->end - pass->at) < size)
        return NULL;
    pass->at += size;
    return pass->at - size;
}

static void push_descriptors(const Driver *vk, const Pass *pass, const Header *header,
                             const Slot *slots, const Descriptor *descriptors)
{
    VkDescriptorBufferInfo ranges[MAX_DESCRIPTORS];
    VkWriteDescriptorSet writes[MAX_DESCRIPTORS];
    for (uint32_t i = 0; i < header->count; i++) {
        const Descriptor *each = &descriptors[i];
        ranges[i] = (VkDescriptorBufferInfo){each->buffer, each->offset, each->size};
        writes[i] = (VkWriteDescriptorSet){
            .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
            .dstBinding = slots[i].binding,
            .descriptorCount = 1,
            .descriptorType = (VkDescriptorType)slots[i].type,
            .pBufferInfo = &ranges[i],
        };
    }
    vk->vkCmdPushDescriptorSetKHR(pass->target, VK_PIPELINE_BIND_POINT_COMPUTE, header->layout,
                                    header->set, header->count, writes);
}

/* A null handle stands for a gap in the numbering. */
static void bind_sets(const Driver *vk, const Pass *pass, const Header *header, const Set *sets)
{
    for (uint32_t i = 0; i < header->sets; i++) {
        VkDescriptorSet set = sets[i].handle;
        if (set)
            vk->vkCmdBindDescriptorSets(pass->target, VK_PIPELINE_BIND_POINT_COMPUTE,
                                          header->layout, i, 1, &set, 0, NULL);
    }
}

/* Vulkan takes whole words, and a block may end in an 8- or 16-bit member. */
static void push_constants(const Driver *vk, const Pass *pass, const Header *header,
                           const char *push)
{
    uint32_t words[MAX_PUSH_BYTES / 4], count = (header->push + 3) / 4;
    words[count - 1] = 0;
    memcpy(words, push, header->push);
    vk->vkCmdPushConstants(pass->target, header->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                             4 * count, words);
}

static bool record_dispatch(const Driver *vk, Pass *pass)
{
    const Header *header = take(pass, sizeof *header);
    if (!header || header->count > MAX_DESCRIPTORS || header->push > MAX_PUSH_BYTES ||
        (header->count && (header->sets || !vk->vkCmdPushDescriptorSetKHR)))
        return false;
    size_t descriptor_bytes = header->count * sizeof(Descriptor) + header->sets * sizeof(Set);
    const Slot *slots = take(pass, header->count * sizeof *slots);
    const Groups *groups = take(pass, sizeof *groups);
    const Descriptor *descriptors = take(pass, descriptor_bytes);
    const char *push = take(pass, header->push);
    if (!slots || !groups || !descriptors || !push)
        return false;

    /* The previous dispatch lies earlier in the batch, so comparing with it stays in bounds. */
    bool fresh = !pass->descriptors || header->pipeline != pass->pipeline;
    if (fresh)
        vk->vkCmdBindPipeline(pass->target, VK_PIPELINE_BIND_POINT_COMPUTE, header->pipeline);
    if (fresh || memcmp(descriptors, pass->descriptors, descriptor_bytes)) {
        if (header->count)
            push_descriptors(vk, pass, header, slots, descriptors);
        else
            bind_sets(vk, pass, header, (const Set *)descriptors);
    }
    if (header->push && (fresh || memcmp(push, pass->push, header->push)))
        push_constants(vk, pass, header, push);
    if (groups->buffer)
        vk->vkCmdDispatchIndirect(pass->target, groups->buffer, groups->offset);
    else if (pass->base)
        vk->vkCmdDispatchBase(pass->target, pass->base->x, pass->base->y, pass->base->z,
                              groups->x, groups->y, groups->z);
    else
        vk->vkCmdDispatch(pass->target, groups->x, groups->y, groups->z);
    pass->base = NULL;
    pass->pipeline = header->pipeline;
    pass->descriptors = descriptors;
    pass->push = push;
    return true;
}

static bool record_barrier(const Driver *vk, Pass *pass)
{
    const Barrier *barrier = take(pass, sizeof *barrier);
    if (!barrier)
        return false;
    uint32_t src = barrier->src_stages & vk->stages, dst = barrier->dst_stages & vk->stages;
    VkMemoryBarrier memory = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = barrier->src_access & vk->access,
        .dstAccessMask = barrier->dst_access & vk->access,
    };
    if (src && dst)
        vk->vkCmdPipelineBarrier(pass->target, src, dst, 0, 1, &memory, 0, NULL, 0, NULL);
    return true;
}

static bool record_texels(const Driver *vk, Pass *pass, bool load)
{
    const Texels *texels = take(pass, sizeof *texels);
    if (!texels)
        return false;
    VkBufferImageCopy whole = {
        .bufferOffset = texels->offset,
        .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
        .imageExtent = {texels->x, texels->y, texels->z},
    };
    if (!load) {
        vk->vkCmdCopyImageToBuffer(pass->target, texels->image, VK_IMAGE_LAYOUT_GENERAL,
                                     texels->buffer, 1, &whole);
        return true;
    }
    VkImageMemoryBarrier discard = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
        .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
        .oldLayout = VK_IMAGE_LAYOUT_UNDEFINED,
        .newLayout = VK_IMAGE_LAYOUT_GENERAL,
        .srcQueueFamilyIndex = UINT32_MAX, /* VK_QUEUE_FAMILY_IGNORED */
        .dstQueueFamilyIndex = UINT32_MAX,
        .image = texels->image,
        .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1},
    };
    vk->vkCmdPipelineBarrier(pass->target, VK_PIPELINE_STAGE_TRANSFER_BIT,
                               VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0, NULL, 0, NULL, 1, &discard);
    vk->vkCmdCopyBufferToImage(pass->target, texels->buffer, texels->image,
                                 VK_IMAGE_LAYOUT_GENERAL, 1, &whole);
    return true;
}

static void end_label(const Driver *vk, Pass *pass)
{
    if (pass->labelled)
        vk->vkCmdEndDebugUtilsLabelEXT(pass->target);
    pass->labelled = false;
}

static bool record_label(const Driver *vk, Pass *pass)
{
    const Opcode *size = take(pass, sizeof *size);
    const char *text = size && size->value ? take(pass, size->value) : NULL;
    if (!text || text[size->value - 1] || !vk->vkCmdBeginDebugUtilsLabelEXT)
        return false;
    end_label(vk, pass);
    vk->vkCmdBeginDebugUtilsLabelEXT(
        pass->target, &(VkDebugUtilsLabelEXT){.sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT,
                                              .pLabelName = text});
    return pass->labelled = true;
}

/* Records the next command. False if it is unknown or cut short. */
static bool record(const Driver *vk, Pass *pass)
{
    const Opcode *opcode = take(pass, sizeof *opcode);
    switch (opcode ? opcode->value : 0) {
    case OP_DISPATCH:
        return record_dispatch(vk, pass);
    case OP_BASE:
        return (pass->base = take(pass, sizeof *pass->base)) != NULL;
    case OP_LOAD_IMAGE:
    case OP_STORE_IMAGE:
        return record_texels(vk, pass, opcode->value == OP_LOAD_IMAGE);
    case OP_BARRIER:
        return record_barrier(vk, pass);
    case OP_COPY: {
        const Copy *copy = take(pass, sizeof *copy);
        if (copy && copy->size)
            vk->vkCmdCopyBuffer(pass->target, copy->src, copy->dst, 1,
                                  &(VkBufferCopy){copy->from, copy->to, copy->size});
        return copy != NULL;
    }
    case OP_FILL: {
        const Fill *fill = take(pass, sizeof *fill);
        if (fill && fill->size)
            vk->vkCmdFillBuffer(pass->target, fill->buffer, fill->offset, fill->size, fill->word);
        return fill != NULL;
    }
    case OP_EXECUTE: {
        const Execute *kept = take(pass, sizeof *kept);
        if (kept)
            vk->vkCmdExecuteCommands(pass->target, 1, &(VkCommandBuffer){kept->commands});
        pass->descriptors = NULL; /* it leaves everything unbound */
        return kept != NULL;
    }
    case OP_LABEL:
        return record_label(vk, pass);
    case OP_MARK:
        if (pass->marks_found < pass->marks)
            vk->vkCmdWriteTimestamp(pass->target, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                      pass->queries, pass->marks_found);
        pass->marks_found++;
        return true;
    case OP_STAMP: {
        const Stamp *stamp = take(pass, sizeof *stamp);
        if (stamp)
            vk->vkCmdWriteTimestamp(pass->target, stamp->stage, stamp->pool, stamp->number);
        return stamp != NULL;
    }
    default:
        return false;
    }
}

static inline bool well_formed(const Pass *pass)
{
    return pass->at == pass->end && pass->marks_found == pass->marks;
}

/* `*function` names the last call made. A malformed batch leaves `pass->at` at its bad command.
 * Commands that are `kept` go in a secondary buffer, which many batches may execute at once. */
static VkResult record_batch(const Driver *vk, Pass *pass, bool kept, const char **function)
{
    VkCommandBufferInheritanceInfo nothing = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO,
    };
    VkCommandBufferBeginInfo begin = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
        .flags = kept ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                      : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT,
        .pInheritanceInfo = kept ? &nothing : NULL,
    };
    *function = "vkBeginCommandBuffer";
    VkResult result = vk->vkBeginCommandBuffer(pass->target, &begin);
    if (result < 0)
        return result;
    while (pass->at < pass->end) {
        const char *start = pass->at;
        if (!record(vk, pass)) {
            pass->at = start;
            break;
        }
    }
    end_label(vk, pass);
    /* Even after a bad command: a buffer that is still recording cannot be begun again. */
    *function = "vkEndCommandBuffer";
    return vk->vkEndCommandBuffer(pass->target);
}

/* A malformed batch is not submitted. */
static VkResult send_batch(const Driver *vk, Pass *pass, uint64_t tick, const char **function)
{
    if (pass->marks)
        vk->vkResetQueryPool(vk->device, pass->queries, 0, pass->marks);
    VkResult result = record_batch(vk, pass, false, function);
    if (result < 0 || !well_formed(pass))
        return result;

    VkTimelineSemaphoreSubmitInfo timeline = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &tick,
    };
    VkSubmitInfo submit = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .pNext = &timeline,
        .commandBufferCount = 1,
        .pCommandBuffers = &pass->target,
        .signalSemaphoreCount = 1,
        .pSignalSemaphores = &vk->semaphore,
    };
    *function = "vkQueueSubmit";
    return vk->vkQueueSubmit(vk->queue, 1, &submit, NULL);
}
