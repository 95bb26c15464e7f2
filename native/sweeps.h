/* The loops over elements. Each set of vector instructions includes this file once, after it has defined
 * TARGET, a `Vector` of LANES doubles, `load` and `multiply_add`.
 *
 * The compiler vectorises the loops over integers by itself. It may not reorder a sum of floats, so those
 * are written with vectors. */
#include <math.h>

/* Elements that stay in the first-level cache between two loops. */
#define BLOCK 2048
/* Sums that run side by side, so that none waits for the addition before. */
#define WAYS 4
/* Lines that share one load and one store of each column's sums. */
#define TOGETHER 2

TARGET static void widen(const void *from, Type type, size_t count, float *restrict to) {
    const char *bytes = from;
    uint16_t half;
    if (type == FLOAT32) {
        memcpy(to, from, count * sizeof *to);
    } else if (type == BFLOAT16) {
        for (size_t i = 0; i < count; i++) {
            memcpy(&half, bytes + 2 * i, 2);
            to[i] = float_of((uint32_t)half << 16);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            memcpy(&half, bytes + 2 * i, 2);
            int32_t size = half & 0x7fff, is_subnormal = -(size < 0x0400);
            /* The exponent's bias goes from 15 to 127. That of Inf and NaN goes to 255. */
            int32_t normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
            int32_t bits = (bits_of((float)size * 0x1p-24f) & is_subnormal) | (normal & ~is_subnormal);
            to[i] = float_of((uint32_t)bits | (uint32_t)(half & 0x8000) << 16);
        }
    }
}

/* Extremes, zeros and bits. Returns whether all are finite, without which only the bits mean anything. */
TARGET static bool survey(const float *values, size_t count, Side *side) {
    int32_t highest = INT32_MIN, lowest = INT32_MAX;
    uint32_t most_negative = 0, used = 0, zero = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t bits = bits_of(values[i]);
        highest = MAX(highest, bits);
        lowest = MIN(lowest, bits);
        most_negative = MAX(most_negative, (uint32_t)bits);
        used |= (uint32_t)bits;
        zero += values[i] == 0;
    }
    /* As a signed integer, a negative float is the lower the nearer it is to zero. */
    float low = float_of(lowest < 0 ? most_negative : (uint32_t)lowest);
    float high = float_of((uint32_t)(highest < 0 ? lowest : highest));
    side->low = low;
    side->high = high;
    side->finite = (long long)count;
    side->zero = zero;
    side->bits = used;
    return isfinite(low) && isfinite(high);
}

TARGET static bool is_whole(const float *values, size_t count) {
    /* Nearly every tensor shows a fraction in its first elements. */
    for (size_t start = 0, step = 16; start < count; start += step, step = BLOCK) {
        int32_t fractions = 0;
        for (size_t i = start, stop = MIN(count, start + step); i < stop; i++) {
            /* Adding 2^23 rounds a fraction away, and no larger float has one. */
            int32_t bits = bits_of(values[i]) & MAGNITUDE;
            float size = float_of((uint32_t)MIN(bits, bits_of(0x1p23f)));
            fractions |= (size + 0x1p23f - 0x1p23f != size) | (bits > INFINITE);
        }
        if (fractions)
            return false;
    }
    return true;
}

/* Copies the values with `stand_in` for each that is not finite, and counts those. */
TARGET static void replace_nonfinite(const float *values, size_t count, float stand_in, float *restrict to,
                                     Side *side) {
    int32_t nan = 0, positive_inf = 0, negative_inf = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t bits = bits_of(values[i]), is_finite = -((bits & MAGNITUDE) < INFINITE);
        to[i] = float_of((uint32_t)((bits & is_finite) | (bits_of(stand_in) & ~is_finite)));
        nan += (bits & MAGNITUDE) > INFINITE;
        positive_inf += bits == INFINITE;
        negative_inf += bits == bits_of(-INFINITY);
    }
    side->nan = nan;
    side->positive_inf = positive_inf;
    side->negative_inf = negative_inf;
}

TARGET INLINE int32_t differs_nonfinite(float golden, float test) {
    int32_t ours = bits_of(golden) & MAGNITUDE, theirs = bits_of(test) & MAGNITUDE;
    return (MAX(ours, theirs) >= INFINITE) & (MIN(ours, theirs) <= INFINITE) &
           (bits_of(golden) != bits_of(test));
}

/* Copies both sides with zeros wherever one is not finite, and counts the places at which that differs. */
TARGET static void leave_out_nonfinite(const float *golden, const float *test, size_t count,
                                       float *restrict golden_copy, float *restrict test_copy, Chunk *chunk) {
    int32_t shared = 0, n_diff = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t ours = bits_of(golden[i]), theirs = bits_of(test[i]);
        int32_t is_shared = MAX(ours & MAGNITUDE, theirs & MAGNITUDE) < INFINITE;
        shared += is_shared;
        n_diff += differs_nonfinite(golden[i], test[i]);
        golden_copy[i] = float_of((uint32_t)(ours & -is_shared));
        test_copy[i] = float_of((uint32_t)(theirs & -is_shared));
    }
    chunk->shared = shared;
    chunk->n_diff = n_diff;
    for (size_t i = 0; n_diff && chunk->first_nonfinite < 0; i++)
        if (differs_nonfinite(golden[i], test[i]))
            chunk->first_nonfinite = (long long)i;
}

TARGET static float largest_below(const float *values, size_t count, float limit) {
    int32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t size = bits_of(values[i]) & MAGNITUDE;
        size &= -(size < bits_of(limit));
        largest = MAX(largest, size);
    }
    return float_of((uint32_t)largest);
}

TARGET INLINE double gap_of(float golden, float test, double scale) {
    return (scale == 1 ? test : test / scale) - (double)golden;
}

/* Counts and maxima of a block, in float64. */
TARGET INLINE void compare_exactly(const float *golden, const float *test, size_t start, size_t stop,
                                   double scale, const Terms *terms, Chunk *chunk) {
    int64_t max_abs = 0, max_rel = 0, n_diff = 0, n_outside = 0;
    double atol = terms->atol, rtol = terms->rtol;
    for (size_t i = start; i < stop; i++) {
        double gap = fabs(gap_of(golden[i], test[i], scale)), size = fabs((double)golden[i]);
        int64_t relative = bits_of_double(gap / size) & -(int64_t)(size != 0);
        max_abs = MAX(max_abs, bits_of_double(gap));
        max_rel = MAX(max_rel, relative);
        n_diff += gap != 0;
        n_outside += gap > atol + rtol * size;
    }
    chunk->n_diff += n_diff;
    chunk->n_outside += terms->has_tolerance ? n_outside : 0;
    chunk->max_rel = MAX(chunk->max_rel, double_of(max_rel));
    if (double_of(max_abs) > chunk->max_abs) {
        size_t worst = start;
        chunk->max_abs = double_of(max_abs);
        while (worst + 1 < stop && fabs(gap_of(golden[worst], test[worst], scale)) != chunk->max_abs)
            worst++;
        chunk->worst = (long long)worst;
    }
}

/* Counts and maxima. Most blocks hold no new maximum, which float32 shows at half the cost. */
TARGET static void compare(const float *golden, const float *test, size_t count, const Terms *terms,
                           Chunk *chunk) {
    for (size_t start = 0; start < count; start += BLOCK) {
        size_t stop = MIN(count, start + BLOCK);
        int32_t max_abs = 0, max_rel = 0, equal = 0, other_signs = 0;
        for (size_t i = start; i < stop; i++) {
            float gap = test[i] - golden[i];
            int32_t relative = bits_of(gap / golden[i]) & MAGNITUDE & -(golden[i] != 0);
            max_abs = MAX(max_abs, bits_of(gap) & MAGNITUDE);
            max_rel = MAX(max_rel, relative);
            equal += gap == 0;
            other_signs += (bits_of(golden[i]) > 0) ^ (bits_of(test[i]) > 0);
        }
        chunk->other_signs += other_signs;
        double rounded_up = 1 + 0x1p-21;
        if (terms->scale != 1)
            compare_exactly(golden, test, start, stop, terms->scale, terms, chunk);
        else if (terms->has_tolerance || float_of((uint32_t)max_abs) * rounded_up > chunk->max_abs ||
                 float_of((uint32_t)max_rel) * rounded_up > chunk->max_rel)
            compare_exactly(golden, test, start, stop, 1, terms, chunk);
        else
            chunk->n_diff += (long long)(stop - start) - equal;
    }
}

TARGET INLINE double total(Vector vector) {
    double sum = vector[0];
    for (int lane = 1; lane < LANES; lane++)
        sum += vector[lane];
    return sum;
}

/* The order depends on nothing but the count, since equal sums are how one tensor is known in two rows. */
TARGET static void add_up(const float *values, size_t count, Side *side) {
    Vector sums[WAYS] = {{0}}, squares[WAYS] = {{0}};
    size_t i = 0;
    for (; i + WAYS * LANES <= count; i += WAYS * LANES) {
        for (size_t way = 0; way < WAYS; way++) {
            Vector part = load(values + i + way * LANES);
            sums[way] += part;
            squares[way] = multiply_add(part, part, squares[way]);
        }
    }
    side->sum = total(sums[0] + sums[1] + sums[2] + sums[3]);
    side->squares = total(squares[0] + squares[1] + squares[2] + squares[3]);
    for (; i < count; i++) {
        side->sum += values[i];
        side->squares += (double)values[i] * values[i];
    }
}

TARGET static double dot(const float *golden, const float *test, size_t count) {
    Vector products = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        products += load(golden + i) * load(test + i);
    double sum = total(products);
    for (; i < count; i++)
        sum += (double)golden[i] * test[i];
    return sum;
}

/* Sums `lines` lines of `length` elements each, and adds their squares to the columns. */
TARGET INLINE void sum_together(const float *golden, const float *test, size_t length, size_t lines,
                                double scale, const Rows *rows, LineSums *sums) {
    double *column_gaps = rows->by_feature, *column_norms = column_gaps + rows->features;
    Vector gaps[TOGETHER] = {{0}}, norms[TOGETHER] = {{0}}, slants[TOGETHER] = {{0}}, by_gap, by_norm;
    size_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        memcpy(&by_gap, column_gaps + i, sizeof by_gap);
        memcpy(&by_norm, column_norms + i, sizeof by_norm);
        for (size_t line = 0; line < lines; line++) {
            Vector ours = load(golden + line * length + i), theirs = load(test + line * length + i);
            Vector gap = (scale == 1 ? theirs : theirs / scale) - ours;
            gaps[line] = multiply_add(gap, gap, gaps[line]);
            norms[line] = multiply_add(ours, ours, norms[line]);
            slants[line] = multiply_add(ours, gap, slants[line]);
            by_gap = multiply_add(gap, gap, by_gap);
            by_norm = multiply_add(ours, ours, by_norm);
        }
        memcpy(column_gaps + i, &by_gap, sizeof by_gap);
        memcpy(column_norms + i, &by_norm, sizeof by_norm);
    }
    for (size_t line = 0; line < lines; line++) {
        sums[line] = (LineSums){total(gaps[line]), total(norms[line]), total(slants[line])};
        for (size_t rest = i; rest < length; rest++) {
            float ours = golden[line * length + rest];
            double gap = gap_of(ours, test[line * length + rest], scale), norm = (double)ours * ours;
            sums[line].gaps += gap * gap;
            sums[line].norms += norm;
            sums[line].slants += ours * gap;
            column_gaps[rest] += gap * gap;
            column_norms[rest] += norm;
        }
    }
}

/* Adds each line to its row and group, and each element to its column. */
TARGET static LineSums sum_lines(const float *golden, const float *test, size_t count, double scale,
                                 Rows *rows, size_t first_line) {
    size_t features = rows->features, position = first_line % rows->positions;
    size_t group = first_line / rows->positions % rows->groups,
           sample = first_line / rows->positions / rows->groups;
    LineSums all = {0}, sums[TOGETHER];
    for (size_t start = 0, lines; start < count; start += lines * features) {
        lines = scale == 1 && start + TOGETHER * features <= count ? TOGETHER : 1;
        /* The constants give the usual case a loop of its own, without a division. */
        if (lines == TOGETHER)
            sum_together(golden + start, test + start, features, TOGETHER, 1, rows, sums);
        else
            sum_together(golden + start, test + start, MIN(features, count - start), 1, scale, rows, sums);
        for (LineSums *line = sums; line < sums + lines; line++) {
            size_t row = sample * rows->positions + position;
            row = rows->rows_per_sum == 1 ? row : row / rows->rows_per_sum;
            all = (LineSums){all.gaps + line->gaps, all.norms + line->norms, all.slants + line->slants};
            rows->by_row[row] += line->gaps;
            rows->by_row[rows->rows + row] += line->norms;
            rows->by_row[2 * rows->rows + row] += line->slants;
            rows->is_read[row] = true;
            if (rows->groups > 1 || rows->rows_per_sum > 1) {
                rows->by_group[group] += line->gaps;
                rows->by_group[rows->groups + group] += line->norms;
            }
            if (++position == rows->positions) {
                position = 0;
                group = (group + 1) % rows->groups;
                sample += group == 0;
            }
        }
    }
    return all;
}

#define SWEEPS(name)                                                                                         \
    {                                                                                                        \
        name, widen, survey, is_whole, replace_nonfinite, leave_out_nonfinite, largest_below, compare,       \
            add_up, dot, sum_lines                                                                           \
    }
