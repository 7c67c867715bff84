/* The check of stack.py, which in Python would add a fifth to a dispatch. */
#include <Python.h>

#define ROOM 48

static PyObject *check_stack(PyObject *module, PyObject *unused) {
    PyThreadState *thread = PyThreadState_Get();
    (void)module, (void)unused;
#if PY_VERSION_HEX < 0x030C0000
    int enough = thread->recursion_remaining > ROOM;
#elif PY_VERSION_HEX < 0x030E0000
    int enough = thread->py_recursion_remaining > ROOM && thread->c_recursion_remaining > 2 * ROOM;
#else
    int enough = thread->py_recursion_remaining > ROOM;
#endif
    if (enough) Py_RETURN_NONE;
    PyErr_SetString(PyExc_RecursionError, "maximum recursion depth exceeded while calling gpuq");
    return NULL;
}

static PyMethodDef methods[] = {
    {"check_stack", check_stack, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED}, /* it reads only its own thread's state */
#endif
    {0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "gpuq.scheduler.core._stack", .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__stack(void) { return PyModuleDef_Init(&definition); }
