/* What the five kernels share. They follow the paper specification of the NAS Parallel
 * Benchmarks (Bailey et al., 1991), and are checked against the results of NPB 3.4.1. */
#ifndef NPB_H
#define NPB_H

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_max_threads() 1
#endif

#define CLASSES "SWABC"

typedef struct {
    char size[32];
    int iterations;
    double seconds;    /* of the part that NASA times */
    double operations; /* by NASA's formula, so that Mop/s means the same */
    int verified;
} Result;

/* `level` is a position in CLASSES. */
Result run_ep(int level), run_cg(int level), run_mg(int level), run_ft(int level), run_is(int level);

/* The one random sequence: s <- 5^13 s mod 2^46. */
#define SEED 314159265u
#define MULTIPLIER UINT64_C(1220703125)
#define STATE_MASK ((UINT64_C(1) << 46) - 1)

static inline double draw(uint64_t *state)
{
    *state = *state * MULTIPLIER & STATE_MASK;
    return (int64_t)*state * 0x1p-46;
}

/* The state after `draws` draws, which lets each thread start anywhere in the sequence. */
static inline uint64_t jump(uint64_t state, uint64_t draws)
{
    for (uint64_t factor = MULTIPLIER; draws; draws >>= 1, factor *= factor)
        if (draws & 1)
            state *= factor;
    return state & STATE_MASK;
}

/* Where part `part` of `parts` begins, when `total` items are shared out. */
static inline long share(long total, int part, int parts)
{
    return (long)((int64_t)total * part / parts);
}

/* Zeroed memory, or the end of the program. */
void *allocate(size_t count, size_t size);

/* Seconds on a monotonic clock, read once every process has arrived. */
double together_s(void);

/* The processes of an MPI run. Without MPI there is one, and these do nothing. */
extern int rank, ranks;
void start_processes(void);
void end_processes(void);
double sum_over_ranks(double value);
/* Each process has filled its share() of `values`; afterwards each holds them all. */
void gather_doubles(double *values, long total);
void gather_ints(int *values, long total);
/* Send sent[p] consecutive items to each process p, and store received[p] from each. */
void exchange(const int *from, const int *sent, int *to, const int *received);

#endif
