/* The two things that numpy does too slowly for the dispatch path: see raw.py. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

/* Below this a copy takes less time than getting the GIL back may. */
#define RELEASE_GIL_BYTES (512 * 1024)

static PyObject *locate(PyObject *module, PyObject *array) {
    Py_buffer view;
    (void)module;
    if (PyObject_GetBuffer(array, &view, PyBUF_STRIDES) < 0) return NULL;
    PyObject *address = PyLong_FromVoidPtr(view.buf);
    PyObject *nbytes = PyLong_FromSsize_t(view.len);
    PyObject *contiguous = PyBuffer_IsContiguous(&view, 'C') ? Py_True : Py_False;
    PyObject *writable = view.readonly ? Py_False : Py_True;
    PyBuffer_Release(&view);
    PyObject *result =
        address && nbytes ? PyTuple_Pack(4, address, nbytes, contiguous, writable) : NULL;
    Py_XDECREF(address);
    Py_XDECREF(nbytes);
    return result;
}

static PyObject *copy(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    if (count != 3) return PyErr_Format(PyExc_TypeError, "copy takes 3 arguments");
    void *target = PyLong_AsVoidPtr(args[0]);
    void *source = PyLong_AsVoidPtr(args[1]);
    size_t nbytes = PyLong_AsSize_t(args[2]);
    if (PyErr_Occurred()) return NULL;
    PyThreadState *released = nbytes >= RELEASE_GIL_BYTES ? PyEval_SaveThread() : NULL;
    memcpy(target, source, nbytes);
    if (released) PyEval_RestoreThread(released);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"locate", locate, METH_O, NULL},
    {"copy", (PyCFunction)(void (*)(void))copy, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED}, /* it keeps no state */
#endif
    {0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "gpuq.memory._raw", .m_methods = methods, .m_slots = slots,
};

PyMODINIT_FUNC PyInit__raw(void) { return PyModuleDef_Init(&definition); }
