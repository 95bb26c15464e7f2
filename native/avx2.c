/* The loops with AVX2, which run only on a CPU that has it. */
#include "loop.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma")))
#define LANES 4
typedef double Vector __attribute__((vector_size(32)));

TARGET INLINE Vector load(const float *values) { return _mm256_cvtps_pd(_mm_loadu_ps(values)); }
TARGET INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_pd(a, b, c); }

#include "sweeps.h"

static const Sweeps avx2_sweeps = SWEEPS("AVX2");
#endif

const Sweeps *fastest_sweeps(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &avx2_sweeps;
#endif
    return &baseline_sweeps;
}
