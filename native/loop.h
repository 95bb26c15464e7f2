/* What the files of the extension share. Each figure is defined by its NumPy twin in probe_tui/core/measure.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum { FLOAT32, BFLOAT16, FLOAT16 } Type;

/* One side of a chunk, as in TensorSums. */
typedef struct {
    double low, high, sum, squares;
    long long finite, zero, nan, positive_inf, negative_inf;
    uint32_t bits; /* those that any element has set */
    bool whole;
} Side;

/* How a pair is compared. The test is divided by `scale`. */
typedef struct {
    double scale, atol, rtol;
    bool has_tolerance;
    double least_filler, filler_ratio;
} Terms;

/* The figures of one or more chunks, as in Difference. The two maxima start as those of the chunks before. */
typedef struct {
    Side golden, test;
    long long shared, n_diff, n_outside, other_signs, worst, first_nonfinite;
    double golden_squares, test_squares, gap_squares, product, max_abs, max_rel;
    bool has_nonzero;
    size_t elements, lines; /* the lines that were added to the rows */
} Chunk;

/* The arrays of a RowErrors. */
typedef struct {
    size_t samples, groups, positions, features, rows, rows_per_sum;
    double *by_row, *by_group, *by_feature;
    bool *is_read;
} Rows;

typedef struct {
    double gaps, norms, slants; /* of gap², golden² and gap × golden */
} LineSums;

/* The loops over elements, for one set of vector instructions. */
typedef struct {
    const char *name;
    void (*widen)(const void *from, Type type, size_t count, float *to);
    bool (*survey)(const float *values, size_t count, Side *side);
    bool (*is_whole)(const float *values, size_t count);
    void (*replace_nonfinite)(const float *values, size_t count, float stand_in, float *to, Side *side);
    void (*leave_out_nonfinite)(const float *golden, const float *test, size_t count, float *golden_copy,
                                float *test_copy, Chunk *chunk);
    float (*largest_below)(const float *values, size_t count, float limit);
    void (*compare)(const float *golden, const float *test, size_t count, const Terms *terms, Chunk *chunk);
    void (*add_up)(const float *values, size_t count, Side *side);
    double (*dot)(const float *golden, const float *test, size_t count);
    LineSums (*sum_lines)(const float *golden, const float *test, size_t count, double scale, Rows *,
                          size_t line);
} Sweeps;

extern const Sweeps baseline_sweeps;
const Sweeps *fastest_sweeps(void);

typedef struct {
    const void *data;
    Type type;
} Elements;

/* Both return false if memory runs out. */
bool describe_chunk(const Sweeps *, Elements, size_t count, Side *);
/* Adds chunks of `chunk_size` to `rows` and `all`, and stops before one that may have fillers.
 * `start` is the place of the first element in its tensor. */
bool add_chunks(const Sweeps *, Elements golden, Elements test, size_t count, size_t chunk_size, size_t start,
                const Terms *, Rows *rows, Chunk *all);

typedef struct {
    double row_floor, line_floor;
    size_t block;
} Floors;

typedef struct {
    double median_error, slope, worst_row_error, typical_size, line_error;
    long long worst_row; /* -1 if all are equal */
} RowFigures;

/* False if there are none, or NumPy has to find them. */
bool row_figures(const Rows *, size_t lines, const Floors *, RowFigures *);

/* Floats without a sign are in the order of their bits, and compilers vectorise the maximum of integers. */
#define MAGNITUDE 0x7fffffff
#define INFINITE 0x7f800000
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))
#define REINTERPRET(name, From, To)                                                                          \
    INLINE To name(From from) {                                                                              \
        To to;                                                                                               \
        memcpy(&to, &from, sizeof to);                                                                       \
        return to;                                                                                           \
    }

REINTERPRET(bits_of, float, int32_t)
REINTERPRET(float_of, uint32_t, float)
REINTERPRET(bits_of_double, double, int64_t)
REINTERPRET(double_of, int64_t, double)
