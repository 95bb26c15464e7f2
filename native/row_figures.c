/* RowErrors.figures, whose forty calls of NumPy take longer than measuring a small tensor does. */
#include <math.h>
#include <stdlib.h>

#include "loop.h"

/* The lower neighbour, by quickselect. Reorders the values, of which there is at least one. */
static double quantile(double *values, size_t count, double share) {
    ptrdiff_t wanted = (ptrdiff_t)(share * (double)(count - 1)), first = 0, last = (ptrdiff_t)count - 1;
    uint64_t chance = count;
    while (first < last) {
        chance = chance * 6364136223846793005u + 1; /* so that no usual order of the rows is slow */
        double pivot = values[first + (ptrdiff_t)((chance >> 33) % (uint64_t)(last - first + 1))];
        ptrdiff_t up = first, down = last;
        while (up <= down) {
            while (values[up] < pivot)
                up++;
            while (values[down] > pivot)
                down--;
            if (up <= down) {
                double moved = values[up];
                values[up++] = values[down];
                values[down--] = moved;
            }
        }
        first = down < wanted ? up : first;
        last = wanted < up ? down : last;
    }
    return values[wanted];
}

/* Of the norms that are not zero; NaN if all are. */
static double norm_quantile(const double *norms, size_t count, double share, double *scratch) {
    size_t filled = 0;
    for (size_t i = 0; i < count; i++)
        if (norms[i] > 0)
            scratch[filled++] = norms[i];
    return filled ? quantile(scratch, filled, share) : NAN;
}

static double relative(double gap, double norm, double least_norm) {
    return sqrt(gap / MAX(norm, least_norm));
}

static double worst_line(const double *gaps, const double *norms, size_t count, double share,
                         double *scratch) {
    double least_norm = norm_quantile(norms, count, share, scratch), worst = 0;
    for (size_t i = 0; i < count && least_norm > 0; i++)
        worst = MAX(worst, gaps[i] / MAX(norms[i], least_norm));
    return sqrt(worst);
}

static double worst_column(const double *sums, size_t count, size_t elements, const Floors *floors,
                           double *scratch) {
    size_t block = floors->block, by_size = (block * block * count + elements - 1) / elements;
    size_t width = MAX(MIN(block, count / block), by_size), blocks = MAX(count / width, 1);
    double *gaps = scratch, *norms = scratch + blocks;
    for (size_t at = 0; at < blocks; at++) {
        gaps[at] = norms[at] = 0;
        for (size_t i = at * width; i < (at + 1 < blocks ? (at + 1) * width : count); i++) {
            gaps[at] += sums[i];
            norms[at] += sums[count + i];
        }
    }
    return worst_line(gaps, norms, blocks, blocks >= block ? floors->line_floor : 1, norms + blocks);
}

static bool are_finite(const double *values, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += fabs(values[i]);
    return isfinite(sum);
}

static bool find(const Rows *rows, size_t lines, const Floors *floors, double *scratch, RowFigures *found) {
    size_t count = rows->rows, all_lines = rows->samples * rows->groups * rows->positions;
    size_t elements = all_lines * rows->features, worst = 0, taken = 0;
    const double *gaps = rows->by_row, *norms = gaps + count, *products = norms + count;
    double median_norm = norm_quantile(norms, count, 0.5, scratch);
    double least_norm = floors->row_floor * floors->row_floor * median_norm;
    if (!(least_norm > 0))
        return false;

    double *errors = scratch, *slopes = scratch + count;
    found->worst_row_error = 0;
    for (size_t row = 0; row < count; row++) {
        double error = relative(gaps[row], norms[row], least_norm);
        if (error > found->worst_row_error) {
            found->worst_row_error = error;
            worst = row;
        }
        if (norms[row] > 0 || !rows->is_read[row]) { /* a row that was skipped is equal */
            errors[taken] = error;
            slopes[taken++] = norms[row] > 0 ? products[row] / norms[row] : 0;
        }
    }
    found->median_error = quantile(errors, taken, 0.5);
    found->slope = quantile(slopes, taken, 0.5);
    found->worst_row = gaps[worst] > 0 ? (long long)(worst * rows->rows_per_sum) : -1;
    found->typical_size = sqrt(median_norm * (double)count / (double)elements);

    double features = worst_column(rows->by_feature, rows->features, elements, floors, scratch);
    double groups = worst_column(rows->by_group, rows->groups, elements, floors, scratch);
    double column = MAX(features, groups) * sqrt((double)lines / (double)all_lines);
    double row = worst_line(gaps, norms, count, floors->line_floor, scratch);
    found->line_error = MAX(row, column);
    return true;
}

bool row_figures(const Rows *rows, size_t lines, const Floors *floors, RowFigures *found) {
    double *scratch = malloc(3 * MAX(rows->rows, MAX(rows->features, rows->groups)) * sizeof(double));
    bool is_found = scratch && are_finite(rows->by_row, 3 * rows->rows) &&
                    are_finite(rows->by_feature, 2 * rows->features) &&
                    find(rows, lines, floors, scratch, found);
    free(scratch);
    return is_found;
}
