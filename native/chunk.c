/* Takes chunks through the loops of sweeps.h. */
#include <math.h>
#include <stdlib.h>

#include "loop.h"

typedef enum { ADDED, HAS_FILLERS, NO_MEMORY } Outcome;

/* Copies of a chunk. Each is allocated when it is first asked for, and no later chunk is longer. */
enum { WIDE_GOLDEN, WIDE_TEST, FINITE_GOLDEN, FINITE_TEST, COPIES };

typedef struct {
    const Sweeps *sweeps;
    size_t count;
    float *copies[COPIES];
} Work;

static float *copy(Work *work, int which) {
    if (!work->copies[which])
        work->copies[which] = malloc(work->count * sizeof(float));
    return work->copies[which];
}

static bool finish(Work *work, Outcome outcome) {
    for (int which = 0; which < COPIES; which++)
        free(work->copies[which]);
    return outcome != NO_MEMORY;
}

/* NULL if memory runs out. */
static const float *as_floats(Work *work, Elements elements, int which) {
    if (elements.type == FLOAT32 && (uintptr_t)elements.data % sizeof(float) == 0)
        return elements.data;
    if (copy(work, which))
        work->sweeps->widen(elements.data, elements.type, work->count, work->copies[which]);
    return work->copies[which];
}

/* Mends a survey that met NaN or Inf, and adds the sums. */
static void describe_finite_part(const Work *work, const float *values, float *finite, Side *side) {
    size_t count = work->count, first = 0;
    while (first < count && !isfinite(values[first]))
        first++;
    /* Repeating an element moves no extreme, and a zero moves no sum. */
    float repeated = first < count ? values[first] : 0;
    uint32_t bits = side->bits;
    work->sweeps->replace_nonfinite(values, count, repeated, finite, side);
    work->sweeps->survey(finite, count, side);
    work->sweeps->replace_nonfinite(values, count, 0, finite, side);
    work->sweeps->add_up(finite, count, side);
    long long replaced = side->nan + side->positive_inf + side->negative_inf;
    side->finite -= replaced;
    side->zero -= repeated == 0 ? replaced : 0;
    side->low = side->finite ? side->low : INFINITY;
    side->high = side->finite ? side->high : -INFINITY;
    side->bits = bits;
}

static Outcome describe(Work *work, const float *values, Side *side) {
    side->whole = work->sweeps->is_whole(values, work->count);
    if (work->sweeps->survey(values, work->count, side))
        work->sweeps->add_up(values, work->count, side);
    else if (copy(work, FINITE_GOLDEN))
        describe_finite_part(work, values, work->copies[FINITE_GOLDEN], side);
    else
        return NO_MEMORY;
    return ADDED;
}

bool describe_chunk(const Sweeps *sweeps, Elements elements, size_t count, Side *side) {
    Work work = {sweeps, count, {NULL}};
    const float *values = as_floats(&work, elements, WIDE_GOLDEN);
    return finish(&work, values ? describe(&work, values, side) : NO_MEMORY);
}

/* Whether shrink_fillers of masks.py might find any. */
static bool may_have_fillers(const Work *work, const float *golden, const Side *side, const Terms *terms) {
    double magnitude = MAX(fabs(side->low), fabs(side->high));
    if (magnitude < terms->least_filler)
        return false;
    float rest = work->sweeps->largest_below(golden, work->count, (float)(magnitude / 2));
    return 0 < rest && rest <= magnitude / terms->filler_ratio;
}

static void add_equal(Chunk *chunk) {
    chunk->test = chunk->golden;
    chunk->shared = chunk->golden.finite;
    chunk->golden_squares = chunk->test_squares = chunk->product = chunk->golden.squares;
    chunk->has_nonzero = chunk->golden.zero < chunk->golden.finite;
}

static Outcome add_unequal(Work *work, const float *golden, const float *test, size_t start,
                           const Terms *terms, Rows *rows, Chunk *chunk) {
    const Sweeps *sweeps = work->sweeps;
    size_t count = work->count;
    if (describe(work, test, &chunk->test) == NO_MEMORY)
        return NO_MEMORY;
    chunk->shared = (long long)count;
    Side ours = chunk->golden, theirs = chunk->test; /* of the elements that are finite on both sides */
    if (MIN(ours.finite, theirs.finite) < chunk->shared) {
        float *golden_copy = copy(work, FINITE_GOLDEN), *test_copy = copy(work, FINITE_TEST);
        if (!golden_copy || !test_copy)
            return NO_MEMORY;
        sweeps->leave_out_nonfinite(golden, test, count, golden_copy, test_copy, chunk);
        golden = golden_copy;
        test = test_copy;
        sweeps->survey(golden, count, &ours);
        sweeps->add_up(test, count, &theirs);
    }
    if (may_have_fillers(work, golden, &ours, terms))
        return HAS_FILLERS;

    double scale = terms->scale;
    sweeps->compare(golden, test, count, terms, chunk);
    LineSums lines = sweeps->sum_lines(golden, test, count, scale, rows, start / rows->features);
    chunk->lines = (count + rows->features - 1) / rows->features;
    chunk->has_nonzero = ours.zero < ours.finite;
    chunk->golden_squares = lines.norms;
    chunk->test_squares = theirs.squares / (scale * scale);
    chunk->gap_squares = lines.gaps;
    /* Where the test is near golden, the product follows from the gap's sums, and nothing cancels. */
    bool is_near = 4 * lines.gaps < lines.norms;
    chunk->product = is_near ? lines.norms + lines.slants : sweeps->dot(golden, test, count) / scale;
    return ADDED;
}

static Outcome add_chunk(Work *work, Elements golden, Elements test, size_t start, const Terms *terms,
                         Rows *rows, Chunk *chunk) {
    const float *ours = as_floats(work, golden, WIDE_GOLDEN), *theirs = as_floats(work, test, WIDE_TEST);
    if (!ours || !theirs || describe(work, ours, &chunk->golden) == NO_MEMORY)
        return NO_MEMORY;
    if (terms->scale != 1 || memcmp(ours, theirs, work->count * sizeof(float)))
        return add_unequal(work, ours, theirs, start, terms, rows, chunk);
    add_equal(chunk);
    return ADDED;
}

static void merge_side(Side *all, const Side *part) {
    all->low = MIN(all->low, part->low);
    all->high = MAX(all->high, part->high);
    all->sum += part->sum;
    all->squares += part->squares;
    all->finite += part->finite;
    all->zero += part->zero;
    all->nan += part->nan;
    all->positive_inf += part->positive_inf;
    all->negative_inf += part->negative_inf;
    all->bits |= part->bits;
    all->whole &= part->whole;
}

static void merge(Chunk *all, const Chunk *part) {
    merge_side(&all->golden, &part->golden);
    merge_side(&all->test, &part->test);
    all->shared += part->shared;
    all->n_diff += part->n_diff;
    all->n_outside += part->n_outside;
    all->other_signs += part->other_signs;
    all->golden_squares += part->golden_squares;
    all->test_squares += part->test_squares;
    all->gap_squares += part->gap_squares;
    all->product += part->product;
    all->max_abs = part->max_abs;
    all->max_rel = part->max_rel;
    if (part->worst >= 0)
        all->worst = (long long)all->elements + part->worst;
    if (all->first_nonfinite < 0 && part->first_nonfinite >= 0)
        all->first_nonfinite = (long long)all->elements + part->first_nonfinite;
    all->has_nonzero |= part->has_nonzero;
    all->elements += part->elements;
    all->lines += part->lines;
}

static Elements from(Elements elements, size_t index) {
    return (Elements){(const char *)elements.data + index * (elements.type == FLOAT32 ? 4 : 2),
                      elements.type};
}

bool add_chunks(const Sweeps *sweeps, Elements golden, Elements test, size_t count, size_t chunk_size,
                size_t start, const Terms *terms, Rows *rows, Chunk *all) {
    Work work = {sweeps, 0, {NULL}};
    Outcome outcome = ADDED;
    all->golden = all->test = (Side){.low = INFINITY, .high = -INFINITY, .whole = true};
    all->worst = all->first_nonfinite = -1;
    while (outcome == ADDED && all->elements < count) {
        size_t at = all->elements;
        Chunk chunk = {.worst = -1, .first_nonfinite = -1, .max_abs = all->max_abs, .max_rel = all->max_rel};
        chunk.elements = work.count = MIN(chunk_size, count - at);
        outcome = add_chunk(&work, from(golden, at), from(test, at), start + at, terms, rows, &chunk);
        if (outcome == ADDED)
            merge(all, &chunk);
    }
    return finish(&work, outcome);
}
