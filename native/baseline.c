/* The loops with the vector instructions that every CPU of the architecture has. */
#include "loop.h"

#define TARGET
#define LANES 2
typedef double Vector __attribute__((vector_size(16)));

INLINE Vector load(const float *values) { return (Vector){values[0], values[1]}; }
INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return a * b + c; }

#include "sweeps.h"

#if defined(__x86_64__)
const Sweeps baseline_sweeps = SWEEPS("SSE2");
#elif defined(__aarch64__)
const Sweeps baseline_sweeps = SWEEPS("NEON");
#else
const Sweeps baseline_sweeps = SWEEPS("portable");
#endif
