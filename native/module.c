/* The Python side of the extension, on the stable ABI. _loop.pyi describes its functions.
 *
 * Arrays come in as `y#`, since the stable ABI of Python 3.10 lacks the buffer protocol. The caller's
 * arguments keep them alive while the lock is released. */
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include "loop.h"

/* Goes up here and in native.py whenever the two change together, so that an old build is not used. */
#define INTERFACE 1
/* Counts within a chunk have 32 bits. */
#define MOST_ELEMENTS INT32_MAX

static const Sweeps *sweeps;

static int refuse(const char *problem) {
    PyErr_SetString(PyExc_ValueError, problem);
    return 0;
}

/* The number of elements, or -1 after an error. */
static Py_ssize_t count_of(Py_ssize_t bytes, int type) {
    Py_ssize_t width = type == FLOAT32 ? 4 : 2;
    if (type < FLOAT32 || type > FLOAT16 || !bytes || bytes % width || bytes / width > MOST_ELEMENTS)
        return refuse("not a chunk of that type") - 1;
    return bytes / width;
}

static bool holds(Py_ssize_t bytes, Py_ssize_t count, size_t width) {
    return count > 0 && (size_t)bytes % width == 0 && (size_t)bytes / width == (size_t)count;
}

/* A converter for `O&`. It checks every size, so that the loops need not. */
static int to_rows(PyObject *tuple, void *address) {
    Py_ssize_t samples, groups, positions, features, rows_per_sum, rows, bytes[3], tokens, elements;
    const char *by_row, *by_group, *by_feature, *is_read;
    if (!PyTuple_Check(tuple))
        return refuse("the rows must be a tuple");
    if (!PyArg_ParseTuple(tuple, "(nnnn)ny#y#y#y#", &samples, &groups, &positions, &features, &rows_per_sum,
                          &by_row, &bytes[0], &by_group, &bytes[1], &by_feature, &bytes[2], &is_read, &rows))
        return 0;
    if (samples < 1 || positions < 1 || rows_per_sum < 1 || !holds(bytes[0], rows, 3 * sizeof(double)) ||
        !holds(bytes[1], groups, 2 * sizeof(double)) || !holds(bytes[2], features, 2 * sizeof(double)) ||
        __builtin_mul_overflow(samples, positions, &tokens) || (tokens - 1) / rows_per_sum + 1 != rows ||
        __builtin_mul_overflow(tokens, groups, &elements) ||
        __builtin_mul_overflow(elements, features, &elements))
        return refuse("the sums do not fit the grid");
    *(Rows *)address = (Rows){
        (size_t)samples,      (size_t)groups,   (size_t)positions,  (size_t)features,     (size_t)rows,
        (size_t)rows_per_sum, (double *)by_row, (double *)by_group, (double *)by_feature, (bool *)is_read};
    return 1;
}

static PyObject *side_tuple(const Side *side) {
    return Py_BuildValue("(ddddLLLLL)IN", side->low, side->high, side->sum, side->squares, side->finite,
                         side->zero, side->nan, side->positive_inf, side->negative_inf, (unsigned)side->bits,
                         PyBool_FromLong(side->whole));
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *data;
    Py_ssize_t bytes, count;
    int type;
    if (!PyArg_ParseTuple(arguments, "y#i", &data, &bytes, &type) || (count = count_of(bytes, type)) < 0)
        return NULL;
    Side side = {0};
    PyThreadState *thread = PyEval_SaveThread();
    bool is_done = describe_chunk(sweeps, (Elements){data, (Type)type}, (size_t)count, &side);
    PyEval_RestoreThread(thread);
    return is_done ? side_tuple(&side) : PyErr_NoMemory();
}

static PyObject *compare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *golden, *test;
    Py_ssize_t golden_bytes, test_bytes, chunk_size, start, count, test_count;
    int golden_type, test_type, has_tolerance;
    Rows rows;
    Terms terms;
    Chunk chunk = {0};
    if (!PyArg_ParseTuple(arguments, "y#iy#innO&(dpdddd)dd", &golden, &golden_bytes, &golden_type, &test,
                          &test_bytes, &test_type, &chunk_size, &start, to_rows, &rows, &terms.scale,
                          &has_tolerance, &terms.atol, &terms.rtol, &terms.least_filler, &terms.filler_ratio,
                          &chunk.max_abs, &chunk.max_rel) ||
        (count = count_of(golden_bytes, golden_type)) < 0 ||
        (test_count = count_of(test_bytes, test_type)) < 0)
        return NULL;
    size_t elements = rows.samples * rows.groups * rows.positions * rows.features;
    if (count != test_count || chunk_size < 1 || (size_t)chunk_size % rows.features || start < 0 ||
        (size_t)start % rows.features || (size_t)start + (size_t)count > elements) {
        refuse("the chunks do not lie in the grid");
        return NULL;
    }
    terms.has_tolerance = has_tolerance;
    PyThreadState *thread = PyEval_SaveThread();
    bool is_done =
        add_chunks(sweeps, (Elements){golden, (Type)golden_type}, (Elements){test, (Type)test_type},
                   (size_t)count, (size_t)chunk_size, (size_t)start, &terms, &rows, &chunk);
    PyEval_RestoreThread(thread);
    if (!is_done)
        return PyErr_NoMemory();
    return Py_BuildValue("NN(LLLLddddddLLN)nn", side_tuple(&chunk.golden), side_tuple(&chunk.test),
                         chunk.shared, chunk.n_diff, chunk.n_outside, chunk.other_signs, chunk.golden_squares,
                         chunk.test_squares, chunk.gap_squares, chunk.product, chunk.max_abs, chunk.max_rel,
                         chunk.worst, chunk.first_nonfinite, PyBool_FromLong(chunk.has_nonzero),
                         (Py_ssize_t)chunk.lines, (Py_ssize_t)chunk.elements);
}

static PyObject *figures(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Rows rows;
    Floors floors;
    RowFigures found;
    Py_ssize_t lines;
    unsigned char block;
    if (!PyArg_ParseTuple(arguments, "O&nddb", to_rows, &rows, &lines, &floors.row_floor, &floors.line_floor,
                          &block))
        return NULL;
    if (!block || !(0 <= floors.line_floor && floors.line_floor <= 1)) {
        refuse("not a block and a quantile");
        return NULL;
    }
    floors.block = block;
    if (!row_figures(&rows, (size_t)lines, &floors, &found))
        return Py_NewRef(Py_None);
    PyObject *worst = found.worst_row < 0 ? PyFloat_FromDouble(NAN) : PyLong_FromLongLong(found.worst_row);
    return Py_BuildValue("{sdsdsdsNsdsd}", "median_error", found.median_error, "slope", found.slope,
                         "worst_row_error", found.worst_row_error, "worst_row", worst, "typical_size",
                         found.typical_size, "line_error", found.line_error);
}

static PyObject *choose(PyObject *Py_UNUSED(module), PyObject *baseline) {
    sweeps = baseline == Py_True ? &baseline_sweeps : fastest_sweeps();
    return PyUnicode_FromString(sweeps->name);
}

static PyMethodDef functions[] = {
    {"describe", describe, METH_VARARGS, NULL},
    {"compare", compare, METH_VARARGS, NULL},
    {"row_figures", figures, METH_VARARGS, NULL},
    {"choose", choose, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "_loop", .m_methods = functions};

PyMODINIT_FUNC PyInit__loop(void) {
    sweeps = fastest_sweeps();
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "INTERFACE", INTERFACE))
        Py_CLEAR(module);
    return module;
}
