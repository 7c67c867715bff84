/* The host's queue of copies, whose threads never take the GIL.
 *
 * copier.py states the interface and holds the Python version. `submit` cuts each copy into pieces
 * and puts them in a ring. There is one producer, since it holds the GIL, and any thread may claim
 * the next piece. No lock guards the ring: a thread that slept on one would take longer to wake
 * than a piece takes to copy.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "_copy.h"

#if PY_VERSION_HEX >= 0x030D0000
static int64_t now(void)
{
    PyTime_t time;
    PyTime_PerfCounterRaw(&time);
    return time;
}
#else
#define now _PyTime_GetPerfCounter
#endif

enum { BATCHES = 8, PIECES = 4096, THREADS = 16 }; /* the most at a time */
/* A piece under this size takes a few microseconds. Its bytes stay in the cache, a polling caller
 * may copy it, and no thread is woken for as few as a caller would finish first. */
enum { LONG_PIECE_BYTES = 256 << 10, CALLER_PIECES = 2 };

typedef struct {
    uint64_t tick, first, end; /* it has the pieces [first, end) */
    int64_t began, ended;
    _Atomic int64_t busy; /* the nanoseconds of all its pieces */
    _Atomic uint64_t left, finished; /* pieces, and the last tick that has finished here */
} Batch;

typedef struct {
    char *target, *source;
    size_t nbytes;
    const Layout *layout;
    Batch *batch;
    atomic_bool is_long; /* which a caller reads before it has claimed the piece */
} Piece;

/* Whoever clears `asleep` releases the lock, unless that is the sleeper itself. */
typedef struct {
    atomic_bool asleep;
    PyThread_type_lock lock;
} Sleeper;

typedef struct {
    PyObject_HEAD
    int64_t spin; /* the nanoseconds for which a thread looks for more work before it sleeps */
    uint64_t tick, completed; /* the GIL guards these two */
    Batch batches[BATCHES];
    Sleeper waiter, sleepers[THREADS];
    atomic_bool closed;
    atomic_int threads, spinning; /* the latter counts those that have just been woken, too */
    Piece pieces[PIECES];
    _Atomic uint64_t posted, claimed;
} Copier;

static bool wake(Sleeper *sleeper)
{
    if (!sleeper->asleep || !atomic_exchange(&sleeper->asleep, false))
        return false;
    PyThread_release_lock(sleeper->lock);
    return true;
}

/* Set `asleep`, then look once more for a reason to stay up, and then call this. A timeout of -1 is
 * none. Returns whether another thread woke it. */
static bool doze(Sleeper *sleeper, PY_TIMEOUT_T microseconds)
{
    if (PyThread_acquire_lock_timed(sleeper->lock, microseconds, 0) == PY_LOCK_ACQUIRED)
        return true;
    return !atomic_exchange(&sleeper->asleep, false) &&
           PyThread_acquire_lock(sleeper->lock, WAIT_LOCK);
}

static int64_t unclaimed(Copier *self)
{
    uint64_t claimed = self->claimed;
    return (int64_t)(self->posted - claimed);
}

/* Wakes one thread, if more than `spare` pieces are left for which none is looking. */
static void recruit(Copier *self, int spare)
{
    if (unclaimed(self) > self->spinning + spare)
        for (int i = 0; i < self->threads; i++)
            if (wake(&self->sleepers[i])) {
                self->spinning++;
                return;
            }
}

/* Takes the next piece, if its number is under `end`. */
static bool claim(Copier *self, uint64_t end, bool may_be_long, uint64_t *number)
{
    *number = self->claimed;
    while (*number < end && (may_be_long || !self->pieces[*number % PIECES].is_long))
        if (atomic_compare_exchange_weak(&self->claimed, number, *number + 1))
            return true;
    return false;
}

static void run(Copier *self, uint64_t number)
{
    Piece *piece = &self->pieces[number % PIECES];
    Batch *batch = piece->batch;
    int64_t began = now();
    if (number == batch->first)
        batch->began = began;
    if (piece->layout)
        copy_strided(piece->layout, piece->target, piece->source, piece->nbytes);
    else if (piece->is_long)
        copy_past_cache(piece->target, piece->source, piece->nbytes);
    else
        memcpy(piece->target, piece->source, piece->nbytes);
    int64_t ended = now();
    batch->busy += ended - began;
    if (--batch->left == 0) {
        batch->ended = ended;
        batch->finished = batch->tick;
        wake(&self->waiter);
    }
}

static PyObject *copier_serve(Copier *self, PyObject *Py_UNUSED(ignored))
{
    if (self->threads == THREADS)
        return PyErr_Format(PyExc_ValueError, "A copier takes at most %d threads.", THREADS);
    Sleeper *sleeper = &self->sleepers[self->threads++];
    PyThreadState *saved = PyEval_SaveThread();
    self->spinning++;
    for (int64_t until = 0; !self->closed;) {
        uint64_t number;
        if (claim(self, self->posted, true, &number)) {
            self->spinning--;
            recruit(self, 0); /* two each, so that the last of many is soon awake */
            recruit(self, 0);
            run(self, number);
            self->spinning++;
            until = now() + self->spin;
        } else if (now() < until) {
            relax();
        } else {
            self->spinning--;
            sleeper->asleep = true;
            if (!doze(sleeper, unclaimed(self) || self->closed ? 0 : -1))
                self->spinning++;
            until = now() + self->spin;
        }
    }
    PyEval_RestoreThread(saved);
    Py_RETURN_NONE;
}

/* Puts one copy's pieces from `*end` on, where no thread looks yet. */
static bool cut(Copier *self, PyObject *copy, Batch *batch, uint64_t *end, uint64_t limit)
{
    unsigned long long target, source;
    Py_ssize_t nbytes, step;
    PyObject *strided;
    if (!PyArg_ParseTuple(copy, "KKnnO", &target, &source, &nbytes, &step, &strided))
        return false;
    const Layout *layout = NULL;
    if (strided != Py_None) {
        PyObject *packed = PyObject_GetAttrString(strided, "packed");
        layout = packed ? (const Layout *)PyBytes_AsString(packed) : NULL;
        Py_XDECREF(packed); /* the caller keeps it, through `copy` */
        if (!layout)
            return false;
    }
    bool is_long = step >= LONG_PIECE_BYTES;
    for (Py_ssize_t done = 0, length; done < nbytes; done += length) {
        if (*end == limit || step < 1)
            return PyErr_Format(PyExc_ValueError, "The copies are cut into too many pieces.");
        /* Two threads that fault on one huge page would each clear one. */
        length = is_long ? step - (Py_ssize_t)((target + done) % step) : step;
        length = Py_MIN(length, nbytes - done);
        Piece *piece = &self->pieces[(*end)++ % PIECES];
        piece->target = (char *)(uintptr_t)(target + done);
        piece->source = (char *)(uintptr_t)(source + done);
        piece->nbytes = length;
        piece->layout = layout;
        piece->batch = batch;
        atomic_store_explicit(&piece->is_long, is_long, memory_order_relaxed);
    }
    return true;
}

static uint64_t completed(Copier *self)
{
    while (self->batches[(self->completed + 1) % BATCHES].finished > self->completed)
        self->completed++;
    return self->completed;
}

static PyObject *copier_submit(Copier *self, PyObject *copies)
{
    if (!PyList_Check(copies) || self->tick - completed(self) == BATCHES)
        return PyErr_Format(PyExc_ValueError, "A copier takes %d lists at a time.", BATCHES);
    uint64_t first = self->posted, end = first;
    Batch *batch = &self->batches[(self->tick + 1) % BATCHES];
    Batch *oldest = &self->batches[(self->completed + 1) % BATCHES];
    uint64_t limit = (oldest == batch ? first : oldest->first) + PIECES;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(copies); i++)
        if (!cut(self, PyList_GET_ITEM(copies, i), batch, &end, limit))
            return NULL;
    if (end == first)
        return PyErr_Format(PyExc_ValueError, "The batch has nothing to copy.");
    PyObject *tick = PyLong_FromUnsignedLongLong(self->tick + 1);
    if (!tick)
        return NULL;
    int spare = CALLER_PIECES;
    for (uint64_t number = first; number < end; number++)
        if (self->pieces[number % PIECES].is_long)
            spare = 0;
    batch->tick = ++self->tick;
    batch->first = first;
    batch->end = end;
    batch->busy = 0;
    batch->left = end - first;
    self->posted = end;
    recruit(self, spare);
    return tick;
}

static PyObject *copier_completed(Copier *self, PyObject *Py_UNUSED(ignored))
{
    return PyLong_FromUnsignedLongLong(completed(self));
}

static PyObject *copier_assist(Copier *self, PyObject *Py_UNUSED(ignored))
{
    uint64_t number;
    if (claim(self, self->posted, false, &number))
        run(self, number);
    Py_RETURN_NONE;
}

static PyObject *copier_wait(Copier *self, PyObject *args)
{
    unsigned long long tick;
    double seconds;
    if (!PyArg_ParseTuple(args, "Kd", &tick, &seconds))
        return NULL;
    int64_t deadline = now() + (int64_t)(seconds * 1e9);
    while (completed(self) < Py_MIN(tick, self->tick) && now() < deadline && !self->closed) {
        uint64_t next = self->completed + 1, number;
        Batch *batch = &self->batches[next % BATCHES];
        uint64_t end = batch->end;
        PyThreadState *saved = PyEval_SaveThread();
        while (claim(self, end, true, &number))
            run(self, number);
        for (int64_t until = now() + self->spin; batch->finished < next && now() < until;)
            relax();
        for (int64_t left; batch->finished < next && (left = deadline - now()) > 0;) {
            self->waiter.asleep = true;
            doze(&self->waiter, batch->finished < next ? left / 1000 + 1 : 0);
        }
        PyEval_RestoreThread(saved);
    }
    return PyBool_FromLong(completed(self) >= tick);
}

static PyObject *copier_times(Copier *self, PyObject *tick)
{
    Batch *batch = &self->batches[PyLong_AsUnsignedLongLong(tick) % BATCHES];
    if (PyErr_Occurred())
        return NULL;
    return Py_BuildValue("ddd", batch->began * 1e-9, batch->ended * 1e-9, batch->busy * 1e-9);
}

static PyObject *copier_close(Copier *self, PyObject *Py_UNUSED(ignored))
{
    self->closed = true;
    for (int i = 0; i < self->threads; i++)
        wake(&self->sleepers[i]);
    Py_RETURN_NONE;
}

static bool make_sleeper(Sleeper *sleeper)
{
    sleeper->lock = PyThread_allocate_lock();
    return sleeper->lock && PyThread_acquire_lock(sleeper->lock, NOWAIT_LOCK);
}

static PyObject *copier_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    double spin;
    Copier *self = PyArg_ParseTuple(args, "d", &spin) ? (Copier *)type->tp_alloc(type, 0) : NULL;
    if (!self)
        return NULL;
    self->spin = (int64_t)(spin * 1e9);
    bool made = make_sleeper(&self->waiter);
    for (int i = 0; i < THREADS; i++)
        made = made && make_sleeper(&self->sleepers[i]);
    if (made)
        return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void copier_dealloc(Copier *self)
{
    if (self->waiter.lock)
        PyThread_free_lock(self->waiter.lock);
    for (int i = 0; i < THREADS && self->sleepers[i].lock; i++)
        PyThread_free_lock(self->sleepers[i].lock);
    Py_TYPE(self)->tp_free(self);
}

#define METHOD(name, flags) {#name, (PyCFunction)(void (*)(void))copier_##name, flags, NULL}
static PyMethodDef copier_methods[] = {
    METHOD(serve, METH_NOARGS),
    METHOD(submit, METH_O),
    METHOD(completed, METH_NOARGS),
    METHOD(assist, METH_NOARGS),
    METHOD(wait, METH_VARARGS),
    METHOD(times, METH_O),
    METHOD(close, METH_NOARGS),
    {0},
};

static PyTypeObject copier_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "gpuq.memory._copier.Copier",
    .tp_basicsize = sizeof(Copier),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = copier_new,
    .tp_dealloc = (destructor)copier_dealloc,
    .tp_methods = copier_methods,
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "gpuq.memory._copier",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__copier(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &copier_type) < 0)
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module) /* it keeps the ring to one producer */
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_USED);
#endif
    return module;
}
