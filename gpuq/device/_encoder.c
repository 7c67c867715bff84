/* The Python type that owns a queue's recording.
 *
 * encoder.py states its interface and holds its Python version.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "_record.h"

typedef struct {
    PyObject_HEAD
    Driver vk;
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

static PyObject *raise_malformed(const Pass *pass, const char *batch)
{
    if (pass->at != pass->end)
        return PyErr_Format(PyExc_ValueError, "The batch is malformed at byte %zd.",
                            (Py_ssize_t)(pass->at - batch));
    return PyErr_Format(PyExc_ValueError, "The batch holds %u marks, not %u.", pass->marks_found,
                        pass->marks);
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
    VkResult result = send_batch(&self->vk, &pass, tick, &function);
    PyEval_RestoreThread(saved);
    PyThread_release_lock(self->idle);
    if (result < 0)
        return raise_result(self, function, result);
    if (!well_formed(&pass))
        return raise_malformed(&pass, batch);
    self->tick = tick;
    return PyLong_FromUnsignedLongLong(tick);
}

static PyObject *encoder_keep(Encoder *self, PyObject *args)
{
    unsigned long long target;
    const char *batch, *function;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "Ky#", &target, &batch, &size))
        return NULL;
    if (self->closed)
        return raise_closed(self);
    Pass pass = {.at = batch, .end = batch + size, .target = (VkCommandBuffer)(uintptr_t)target};
    self->readers++;
    PyThreadState *saved = PyEval_SaveThread();
    VkResult result = record_batch(&self->vk, &pass, true, &function);
    end_read(self, saved);
    if (result < 0)
        return raise_result(self, function, result);
    return well_formed(&pass) ? Py_NewRef(Py_None) : raise_malformed(&pass, batch);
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
        VkResult result = send_batch(&self->vk, pass, self->posted_tick, &function);
        if (result < 0 || !well_formed(pass))
            self->dead = true;
        PyThread_release_lock(self->idle);
    }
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
    VkResult result = self->vk.vkGetSemaphoreCounterValue(self->vk.device, self->vk.semaphore, &value);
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
        .pSemaphores = &self->vk.semaphore,
        .pValues = &tick,
    };
    self->readers++;
    PyThreadState *saved = PyEval_SaveThread();
    VkResult result = self->vk.vkWaitSemaphores(self->vk.device, &request, nanoseconds);
    end_read(self, saved);
    if (result < 0)
        return raise_result(self, "vkWaitSemaphores", result);
    return PyBool_FromLong(result == VK_SUCCESS);
}

static PyObject *encoder_reset(Encoder *self, PyObject *args)
{
    unsigned long long queries;
    unsigned int marks;
    if (!PyArg_ParseTuple(args, "KI", &queries, &marks))
        return NULL;
    if (self->closed)
        return raise_closed(self);
    PyThreadState *saved = begin_read(self);
    self->vk.vkResetQueryPool(self->vk.device, (VkQueryPool)(uintptr_t)queries, 0, marks);
    end_read(self, saved);
    Py_RETURN_NONE;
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
    VkResult result = self->vk.vkGetQueryPoolResults(
        self->vk.device, queries, 0, marks, marks * sizeof *values, values, sizeof *values,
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
    self->vk.device = (VkDevice)(uintptr_t)device;
    self->vk.queue = (VkQueue)(uintptr_t)queue;
    self->vk.semaphore = (VkSemaphore)(uintptr_t)semaphore;
    self->vk.stages = ~no_stages;
    self->vk.access = ~no_access;
    self->validated = validated;
    /* Neither refers back to the encoder, so the type need not take part in garbage collection. */
    self->error_for = Py_NewRef(error_for);
    self->closed_error = Py_NewRef(closed_error);
#define RESOLVE(name) self->vk.name = (PFN_##name)resolve(address_of, #name);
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
    METHOD(keep, METH_VARARGS),
    METHOD(post, METH_FASTCALL),
    METHOD(serve, METH_NOARGS),
    METHOD(flush, METH_NOARGS),
    METHOD(completed, METH_NOARGS),
    METHOD(wait, METH_FASTCALL),
    METHOD(reset, METH_VARARGS),
    METHOD(timestamps, METH_FASTCALL),
    METHOD(close, METH_NOARGS),
    {0},
};

static PyTypeObject encoder_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "gpuq.device._encoder.Encoder",
    .tp_basicsize = sizeof(Encoder),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = encoder_new,
    .tp_dealloc = (destructor)encoder_dealloc,
    .tp_methods = encoder_methods,
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "gpuq.device._encoder",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__encoder(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &encoder_type) < 0)
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module) /* it guards the fields of an encoder */
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_USED);
#endif
    return module;
}
