/* Turns a packed batch into Vulkan commands and submits it.
 *
 * commands.py defines the format. encoder.py states the interface and holds this file's twin.
 * The batch's structure is checked here; the handles in it are the caller's promise.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The header is written for cffi, and declares a va_list of its own. */
#define va_list unused_va_list
#include "vulkan.cdef.h"
#undef va_list

_Static_assert(sizeof(VkBuffer) == 8, "a batch holds handles as 64-bit values");

enum { OP_DISPATCH = 1, OP_COPY, OP_FILL, OP_BARRIER, OP_MARK, OP_LABEL };
enum { OP_LOAD_IMAGE = 16, OP_STORE_IMAGE };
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
typedef struct { VkDescriptorSet handle; } Set;
typedef struct { VkImage image; VkBuffer buffer; uint64_t offset; uint32_t x, y, z; } Texels;
typedef struct { VkBuffer buffer; uint64_t offset, size; } Descriptor;
typedef struct { VkBuffer src; uint64_t from; VkBuffer dst; uint64_t to, size; } Copy;
typedef struct { VkBuffer buffer; uint64_t offset, size; uint32_t word; } Fill;
typedef struct { uint32_t src_stages, dst_stages, src_access, dst_access; } Barrier;
#pragma pack(pop)

#define FUNCTIONS(X) \
    X(vkBeginCommandBuffer) X(vkEndCommandBuffer) X(vkQueueSubmit) X(vkGetSemaphoreCounterValue) \
    X(vkResetQueryPool) X(vkGetQueryPoolResults) X(vkCmdBindPipeline) X(vkCmdPushConstants) \
    X(vkCmdPushDescriptorSetKHR) X(vkCmdDispatch) X(vkCmdCopyBuffer) X(vkCmdFillBuffer) \
    X(vkCmdPipelineBarrier) X(vkCmdWriteTimestamp) X(vkWaitSemaphores) \
    X(vkCmdBindDescriptorSets) X(vkCmdDispatchIndirect) \
    X(vkCmdCopyBufferToImage) X(vkCmdCopyImageToBuffer) \
    X(vkCmdBeginDebugUtilsLabelEXT) X(vkCmdEndDebugUtilsLabelEXT)

/* The state of one pass over a batch. */
typedef struct {
    const char *at, *end;
    VkCommandBuffer target;
    VkQueryPool queries;
    uint32_t marks, marks_found;
    bool labelled;
    /* The previous dispatch, whose state is still bound. */
    VkPipeline pipeline;
    const Descriptor *descriptors;
    const char *push;
} Pass;

typedef struct {
    PyObject_HEAD
#define DECLARE(name) PFN_##name name;
    FUNCTIONS(DECLARE)
    VkDevice device;
    VkQueue queue;
    VkSemaphore semaphore;
    uint32_t stages, access; /* those that this queue's barriers may name */
    bool validated;
    PyObject *error_for, *closed_error;
    /* The GIL guards these. */
    uint64_t tick;
    int readers;
    bool closed;
    /* A mailbox for one batch, which a thread in `serve` records while Python goes on. `idle` is
     * held from when a batch is left here until it has been submitted, and guards the rest. */
    PyThread_type_lock idle, posted;
    Pass pass;
    PyObject *batch;
    uint64_t posted_tick;
    /* Set once, if that thread fails. The batch's tick is already out, so the queue is dead. */
    volatile bool dead;
} Encoder;

/* The next `size` bytes, or NULL if the batch ends first. */
static inline const void *take(Pass *pass, size_t size)
{
    if ((size_t)(pass->end - pass->at) < size)
        return NULL;
    pass->at += size;
    return pass->at - size;
}

static void push_descriptors(const Encoder *self, const Pass *pass, const Header *header,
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
    self->vkCmdPushDescriptorSetKHR(pass->target, VK_PIPELINE_BIND_POINT_COMPUTE, header->layout,
                                    header->set, header->count, writes);
}

/* A null handle stands for a gap in the numbering. */
static void bind_sets(const Encoder *self, const Pass *pass, const Header *header, const Set *sets)
{
    for (uint32_t i = 0; i < header->sets; i++) {
        VkDescriptorSet set = sets[i].handle;
        if (set)
            self->vkCmdBindDescriptorSets(pass->target, VK_PIPELINE_BIND_POINT_COMPUTE,
                                          header->layout, i, 1, &set, 0, NULL);
    }
}

/* Vulkan takes whole words, and a block may end in an 8- or 16-bit member. */
static void push_constants(const Encoder *self, const Pass *pass, const Header *header,
                           const char *push)
{
    uint32_t words[MAX_PUSH_BYTES / 4], count = (header->push + 3) / 4;
    words[count - 1] = 0;
    memcpy(words, push, header->push);
    self->vkCmdPushConstants(pass->target, header->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                             4 * count, words);
}

static bool record_dispatch(const Encoder *self, Pass *pass)
{
    const Header *header = take(pass, sizeof *header);
    if (!header || header->count > MAX_DESCRIPTORS || header->push > MAX_PUSH_BYTES ||
        (header->count && (header->sets || !self->vkCmdPushDescriptorSetKHR)))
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
        self->vkCmdBindPipeline(pass->target, VK_PIPELINE_BIND_POINT_COMPUTE, header->pipeline);
    if (fresh || memcmp(descriptors, pass->descriptors, descriptor_bytes)) {
        if (header->count)
            push_descriptors(self, pass, header, slots, descriptors);
        else
            bind_sets(self, pass, header, (const Set *)descriptors);
    }
    if (header->push && (fresh || memcmp(push, pass->push, header->push)))
        push_constants(self, pass, header, push);
    if (groups->buffer)
        self->vkCmdDispatchIndirect(pass->target, groups->buffer, groups->offset);
    else
        self->vkCmdDispatch(pass->target, groups->x, groups->y, groups->z);
    pass->pipeline = header->pipeline;
    pass->descriptors = descriptors;
    pass->push = push;
    return true;
}

static bool record_barrier(const Encoder *self, Pass *pass)
{
    const Barrier *barrier = take(pass, sizeof *barrier);
    if (!barrier)
        return false;
    uint32_t src = barrier->src_stages & self->stages, dst = barrier->dst_stages & self->stages;
    VkMemoryBarrier memory = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = barrier->src_access & self->access,
        .dstAccessMask = barrier->dst_access & self->access,
    };
    if (src && dst)
        self->vkCmdPipelineBarrier(pass->target, src, dst, 0, 1, &memory, 0, NULL, 0, NULL);
    return true;
}

static bool record_texels(const Encoder *self, Pass *pass, bool load)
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
        self->vkCmdCopyImageToBuffer(pass->target, texels->image, VK_IMAGE_LAYOUT_GENERAL,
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
    self->vkCmdPipelineBarrier(pass->target, VK_PIPELINE_STAGE_TRANSFER_BIT,
                               VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0, NULL, 0, NULL, 1, &discard);
    self->vkCmdCopyBufferToImage(pass->target, texels->buffer, texels->image,
                                 VK_IMAGE_LAYOUT_GENERAL, 1, &whole);
    return true;
}

static void end_label(const Encoder *self, Pass *pass)
{
    if (pass->labelled)
        self->vkCmdEndDebugUtilsLabelEXT(pass->target);
    pass->labelled = false;
}

static bool record_label(const Encoder *self, Pass *pass)
{
    const Opcode *size = take(pass, sizeof *size);
    const char *text = size && size->value ? take(pass, size->value) : NULL;
    if (!text || text[size->value - 1] || !self->vkCmdBeginDebugUtilsLabelEXT)
        return false;
    end_label(self, pass);
    self->vkCmdBeginDebugUtilsLabelEXT(
        pass->target, &(VkDebugUtilsLabelEXT){.sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT,
                                              .pLabelName = text});
    return pass->labelled = true;
}

/* Records the next command. False if it is unknown or cut short. */
static bool record(const Encoder *self, Pass *pass)
{
    const Opcode *opcode = take(pass, sizeof *opcode);
    switch (opcode ? opcode->value : 0) {
    case OP_DISPATCH:
        return record_dispatch(self, pass);
    case OP_LOAD_IMAGE:
    case OP_STORE_IMAGE:
        return record_texels(self, pass, opcode->value == OP_LOAD_IMAGE);
    case OP_BARRIER:
        return record_barrier(self, pass);
    case OP_COPY: {
        const Copy *copy = take(pass, sizeof *copy);
        if (copy && copy->size)
            self->vkCmdCopyBuffer(pass->target, copy->src, copy->dst, 1,
                                  &(VkBufferCopy){copy->from, copy->to, copy->size});
        return copy != NULL;
    }
    case OP_FILL: {
        const Fill *fill = take(pass, sizeof *fill);
        if (fill && fill->size)
            self->vkCmdFillBuffer(pass->target, fill->buffer, fill->offset, fill->size, fill->word);
        return fill != NULL;
    }
    case OP_LABEL:
        return record_label(self, pass);
    case OP_MARK:
        if (pass->marks_found < pass->marks)
            self->vkCmdWriteTimestamp(pass->target, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                      pass->queries, pass->marks_found);
        pass->marks_found++;
        return true;
    default:
        return false;
    }
}

/* Runs without the GIL. `*function` names the last call made. A malformed batch is not submitted,
 * and leaves `pass->at` at its bad command. */
static VkResult send_batch(const Encoder *self, Pass *pass, uint64_t tick, const char **function)
{
    if (pass->marks)
        self->vkResetQueryPool(self->device, pass->queries, 0, pass->marks);
    VkCommandBufferBeginInfo begin = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
        .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT,
    };
    *function = "vkBeginCommandBuffer";
    VkResult result = self->vkBeginCommandBuffer(pass->target, &begin);
    if (result < 0)
        return result;
    while (pass->at < pass->end) {
        const char *start = pass->at;
        if (!record(self, pass)) {
            pass->at = start;
            break;
        }
    }
    end_label(self, pass);
    /* Even after a bad command: a buffer that is still recording cannot be begun again. */
    *function = "vkEndCommandBuffer";
    result = self->vkEndCommandBuffer(pass->target);
    if (result < 0 || pass->at != pass->end || pass->marks_found != pass->marks)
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
        .pSignalSemaphores = &self->semaphore,
    };
    *function = "vkQueueSubmit";
    return self->vkQueueSubmit(self->queue, 1, &submit, NULL);
}

/* Raises `error`, a new reference, unless making it has already raised. */
static PyObject *raise_error(PyObject *error)
{
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return NULL;
}

static PyObject *raise_result(Encoder *self, const char *function, VkResult result)
{
    return raise_error(PyObject_CallFunction(self->error_for, "si", function, (int)result));
}

static PyObject *raise_closed(Encoder *self)
{
    return raise_error(PyObject_CallNoArgs(self->closed_error));
}

/* A read is too short to be worth giving up the GIL, which can take 5 ms to get back. But the
 * validation layer calls into Python with its own locks held, so under it the GIL must go. */
static inline PyThreadState *begin_read(Encoder *self)
{
    self->readers++;
    return self->validated ? PyEval_SaveThread() : NULL;
}

static inline void end_read(Encoder *self, PyThreadState *saved)
{
    if (saved)
        PyEval_RestoreThread(saved);
    self->readers--;
}

static void acquire(PyThread_type_lock lock)
{
    if (!PyThread_acquire_lock(lock, NOWAIT_LOCK)) {
        PyThreadState *saved = PyEval_SaveThread();
        PyThread_acquire_lock(lock, WAIT_LOCK);
        PyEval_RestoreThread(saved);
    }
}

/* Reads the arguments of `submit` or `post`. On success the caller holds `idle`. */
static bool begin_batch(Encoder *self, PyObject *const *args, Py_ssize_t nargs, Pass *pass)
{
    if (nargs != 4 || !PyBytes_Check(args[3]))
        return PyErr_Format(PyExc_TypeError, "a batch takes three integers and a bytes object");
    const char *batch = PyBytes_AS_STRING(args[3]);
    *pass = (Pass){.at = batch, .end = batch + PyBytes_GET_SIZE(args[3])};
    pass->target = PyLong_AsVoidPtr(args[0]);
    pass->queries = PyLong_AsVoidPtr(args[1]);
    pass->marks = (uint32_t)PyLong_AsUnsignedLong(args[2]);
    if (PyErr_Occurred())
        return false;
    acquire(self->idle);
    if (!self->closed && !self->dead)
        return true;
    PyThread_release_lock(self->idle);
    return self->closed ? raise_closed(self)
                        : raise_result(self, "vkQueueSubmit", VK_ERROR_DEVICE_LOST);
}

static PyObject *encoder_submit(Encoder *self, PyObject *const *args, Py_ssize_t nargs)
{
    Pass pass;
    if (!begin_batch(self, args, nargs, &pass))
        return NULL;
    const char *batch = pass.at, *function;
    uint64_t tick = self->tick + 1;
    PyThreadState *saved = PyEval_SaveThread();
    VkResult result = send_batch(self, &pass, tick, &function);
    PyEval_RestoreThread(saved);
    PyThread_release_lock(self->idle);
    if (result < 0)
        return raise_result(self, function, result);
    if (pass.at != pass.end)
        return PyErr_Format(PyExc_ValueError, "The batch is malformed at byte %zd.",
                            (Py_ssize_t)(pass.at - batch));
    if (pass.marks_found != pass.marks)
        return PyErr_Format(PyExc_ValueError, "The batch holds %u marks, not %u.",
                            pass.marks_found, pass.marks);
    self->tick = tick;
    return PyLong_FromUnsignedLongLong(tick);
}

static PyObject *encoder_post(Encoder *self, PyObject *const *args, Py_ssize_t nargs)
{
    Pass pass;
    if (!begin_batch(self, args, nargs, &pass))
        return NULL;
    Py_XSETREF(self->batch, Py_NewRef(args[3]));
    self->pass = pass;
    self->posted_tick = ++self->tick;
    PyThread_release_lock(self->posted);
    return PyLong_FromUnsignedLongLong(self->tick);
}

static PyObject *encoder_serve(Encoder *self, PyObject *Py_UNUSED(ignored))
{
    PyThreadState *saved = PyEval_SaveThread();
    while (PyThread_acquire_lock(self->posted, WAIT_LOCK) && !self->closed) {
        const char *function;
        Pass *pass = &self->pass;
        VkResult result = send_batch(self, pass, self->posted_tick, &function);
        if (result < 0 || pass->at != pass->end || pass->marks_found != pass->marks)
            self->dead = true;
        PyThread_release_lock(self->idle);
    }
    PyThread_release_lock(self->posted); /* for a twin, if starting this thread was retried */
    PyEval_RestoreThread(saved);
    Py_RETURN_NONE;
}

static PyObject *encoder_flush(Encoder *self, PyObject *Py_UNUSED(ignored))
{
    acquire(self->idle);
    PyThread_release_lock(self->idle);
    Py_RETURN_NONE;
}

static PyObject *encoder_completed(Encoder *self, PyObject *Py_UNUSED(ignored))
{
    if (self->closed)
        return raise_closed(self);
    uint64_t value = 0;
    PyThreadState *saved = begin_read(self);
    VkResult result = self->vkGetSemaphoreCounterValue(self->device, self->semaphore, &value);
    end_read(self, saved);
    /* Some drivers report a lost device as a counter of UINT64_MAX. A batch may finish just before
     * `submit` has counted it, hence the 1. */
    if (self->dead || (result >= 0 && value > self->tick + 1))
        result = VK_ERROR_DEVICE_LOST;
    if (result < 0)
        return raise_result(self, "vkGetSemaphoreCounterValue", result);
    return PyLong_FromUnsignedLongLong(value);
}

static PyObject *encoder_wait(Encoder *self, PyObject *const *args, Py_ssize_t nargs)
{
    if (nargs != 2)
        return PyErr_Format(PyExc_TypeError, "wait takes two integers");
    uint64_t tick = PyLong_AsUnsignedLongLong(args[0]);
    uint64_t nanoseconds = PyLong_AsUnsignedLongLong(args[1]);
    if (PyErr_Occurred())
        return NULL;
    if (self->closed)
        return raise_closed(self);
    VkSemaphoreWaitInfo request = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
        .semaphoreCount = 1,
        .pSemaphores = &self->semaphore,
        .pValues = &tick,
    };
    self->readers++;
    PyThreadState *saved = PyEval_SaveThread();
    VkResult result = self->vkWaitSemaphores(self->device, &request, nanoseconds);
    end_read(self, saved);
    if (result < 0)
        return raise_result(self, "vkWaitSemaphores", result);
    return PyBool_FromLong(result == VK_SUCCESS);
}

static PyObject *encoder_timestamps(Encoder *self, PyObject *const *args, Py_ssize_t nargs)
{
    if (nargs != 2)
        return PyErr_Format(PyExc_TypeError, "timestamps takes two integers");
    VkQueryPool queries = PyLong_AsVoidPtr(args[0]);
    uint32_t marks = (uint32_t)PyLong_AsUnsignedLong(args[1]);
    if (PyErr_Occurred())
        return NULL;
    if (self->closed)
        return raise_closed(self);
    uint64_t *values = PyMem_Calloc(marks, sizeof *values);
    if (!values)
        return PyErr_NoMemory();

    PyThreadState *saved = begin_read(self);
    VkResult result = self->vkGetQueryPoolResults(
        self->device, queries, 0, marks, marks * sizeof *values, values, sizeof *values,
        VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    end_read(self, saved);
    PyObject *list =
        result < 0 ? raise_result(self, "vkGetQueryPoolResults", result) : PyList_New(marks);
    for (uint32_t i = 0; list && i < marks; i++) {
        PyObject *value = PyLong_FromUnsignedLongLong(values[i]);
        if (value)
            PyList_SET_ITEM(list, i, value);
        else
            Py_CLEAR(list);
    }
    PyMem_Free(values);
    return list;
}

static PyObject *encoder_close(Encoder *self, PyObject *Py_UNUSED(ignored))
{
    acquire(self->idle);
    if (!self->closed) {
        self->closed = true;
        PyThread_release_lock(self->posted);
    }
    PyThread_release_lock(self->idle);
    while (self->readers)
        PyEval_RestoreThread(PyEval_SaveThread());
    Py_RETURN_NONE;
}

static void *resolve(PyObject *address_of, const char *name)
{
    PyObject *address = PyErr_Occurred() ? NULL : PyObject_CallFunction(address_of, "s", name);
    void *pointer = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return pointer;
}

static PyObject *encoder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *address_of, *error_for, *closed_error;
    unsigned long long device, queue, semaphore;
    unsigned int no_stages, no_access;
    int validated;
    if (!PyArg_ParseTuple(args, "OOOKKKIIp", &address_of, &error_for, &closed_error, &device,
                          &queue, &semaphore, &no_stages, &no_access, &validated))
        return NULL;
    Encoder *self = (Encoder *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->device = (VkDevice)(uintptr_t)device;
    self->queue = (VkQueue)(uintptr_t)queue;
    self->semaphore = (VkSemaphore)(uintptr_t)semaphore;
    self->stages = ~no_stages;
    self->access = ~no_access;
    self->validated = validated;
    /* Neither refers back to the encoder, so the type need not take part in garbage collection. */
    self->error_for = Py_NewRef(error_for);
    self->closed_error = Py_NewRef(closed_error);
#define RESOLVE(name) self->name = (PFN_##name)resolve(address_of, #name);
    FUNCTIONS(RESOLVE)
    self->idle = PyThread_allocate_lock();
    self->posted = PyThread_allocate_lock();
    if (self->idle && self->posted)
        PyThread_acquire_lock(self->posted, NOWAIT_LOCK);
    else
        PyErr_NoMemory();
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void encoder_dealloc(Encoder *self)
{
    Py_DECREF(self->error_for);
    Py_DECREF(self->closed_error);
    Py_XDECREF(self->batch);
    if (self->idle)
        PyThread_free_lock(self->idle);
    if (self->posted)
        PyThread_free_lock(self->posted);
    Py_TYPE(self)->tp_free(self);
}

#define METHOD(name, flags) {#name, (PyCFunction)(void (*)(void))encoder_##name, flags, NULL}
static PyMethodDef encoder_methods[] = {
    METHOD(submit, METH_FASTCALL),
    METHOD(post, METH_FASTCALL),
    METHOD(serve, METH_NOARGS),
    METHOD(flush, METH_NOARGS),
    METHOD(completed, METH_NOARGS),
    METHOD(wait, METH_FASTCALL),
    METHOD(timestamps, METH_FASTCALL),
    METHOD(close, METH_NOARGS),
    {0},
};

static PyTypeObject encoder_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "gpuq._device._encoder.Encoder",
    .tp_basicsize = sizeof(Encoder),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = encoder_new,
    .tp_dealloc = (destructor)encoder_dealloc,
    .tp_methods = encoder_methods,
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "gpuq._device._encoder",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__encoder(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &encoder_type) < 0)
        Py_CLEAR(module);
    return module;
}
