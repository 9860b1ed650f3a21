/* usage: load SECONDS KIND:CPU:DUTY:BYTES...
 * One thread for each argument, pinned to CPU and busy for the fraction DUTY of the time.
 * Prints `ready` when the buffers are filled and the clock starts. At the end it prints, for each
 * thread, the CPU seconds that it used and its operations (or bytes). */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Words __attribute__((vector_size(VECTOR_BYTES)));

/* No multiple of a kernel tick or a sampling period, so that no counter locks on to the cycle. */
#define PERIOD_S 0.0233

/* A slice of work takes some tens of microseconds. Chains are independent, to fill the pipeline. */
enum { ROUNDS = 20000, CHAINS = 10, BLOCK_BYTES = 4096, SLICE_BLOCKS = 256 };

typedef struct Worker {
    double (*slice)(struct Worker *); /* returns the operations or bytes done */
    int cpu;
    double duty, cpu_s, done;
    size_t bytes, at;
    char *buffer;
    volatile double sink; /* keeps the compiler from dropping the work */
    pthread_t thread;
} __attribute__((aligned(128))) Worker;

static pthread_barrier_t filled;
static double length_s;

static double integers(Worker *w)
{
    uint64_t a = w->done, b = a + 1, c = a + 2, d = a + 3;
#define MIX(x) x = (x ^ x >> 29) * UINT64_C(0xbf58476d1ce4e5b9) + 1
    for (int i = 0; i < ROUNDS; i++)
        MIX(a), MIX(b), MIX(c), MIX(d);
    w->sink = a ^ b ^ c ^ d;
    return 16.0 * ROUNDS;
}

/* x <- x * x - 1.9 is bounded and chaotic. Operands that settle would draw less power. */
#define CHAOS(type, x)                                                                             \
    type x[CHAINS];                                                                                \
    for (size_t i = 0; i < sizeof x / (sizeof(double)); i++) {                                     \
        double start = 0.1 + 0.01 * i + 0.001 * w->sink;                                           \
        memcpy((char *)x + i * sizeof start, &start, sizeof start);                                \
    }                                                                                              \
    for (int i = 0; i < ROUNDS; i++)                                                               \
        for (int chain = 0; chain < CHAINS; chain++)                                               \
            x[chain] = x[chain] * x[chain] - 1.9;                                                  \
    for (int chain = 1; chain < CHAINS; chain++)                                                   \
        x[0] += x[chain];

static double floats(Worker *w)
{
    CHAOS(double, x)
    w->sink = x[0];
    return 2.0 * ROUNDS * CHAINS;
}

static double vectors(Worker *w)
{
    CHAOS(Doubles, x)
    double sum = 0;
    for (size_t lane = 0; lane < sizeof(Doubles) / sizeof(double); lane++)
        sum += x[0][lane];
    w->sink = sum;
    return 2.0 * ROUNDS * CHAINS * sizeof(Doubles) / sizeof(double);
}

static volatile Words *next_block(Worker *w)
{
    w->at = w->at + 2 * BLOCK_BYTES > w->bytes ? 0 : w->at + BLOCK_BYTES;
    return (Words *)(w->buffer + w->at);
}

static double reads(Worker *w)
{
    Words a = {0}, b = {0};
    for (int block = 0; block < SLICE_BLOCKS; block++)
        for (volatile Words *p = next_block(w), *end = p + BLOCK_BYTES / sizeof *p; p < end; p += 4) {
            a ^= p[0] ^ p[1];
            b ^= p[2] ^ p[3];
        }
    w->sink = (a ^ b)[0];
    return SLICE_BLOCKS * BLOCK_BYTES;
}

static double writes(Worker *w)
{
    Words value = ((Words){0} + (uint64_t)w->done + 1) * UINT64_C(0x9e3779b97f4a7c15);
    for (int block = 0; block < SLICE_BLOCKS; block++, value = ~value ^ value << 7)
        for (volatile Words *p = next_block(w), *end = p + BLOCK_BYTES / sizeof *p; p < end; p += 4) {
            p[0] = p[2] = value;
            p[1] = p[3] = ~value;
        }
    return SLICE_BLOCKS * BLOCK_BYTES;
}

/* Naps too short for a deep sleep state to pay off. */
static double naps(Worker *w)
{
    (void)w;
    nanosleep(&(struct timespec){0, 150000}, NULL);
    return 1;
}

static const struct {
    const char *name;
    double (*slice)(Worker *);
} KINDS[] = {{"int", integers}, {"float", floats}, {"vector", vectors},
             {"read", reads},   {"write", writes}, {"nap", naps}};

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static void sleep_until(double when_s)
{
    struct timespec when = {when_s, 1e9 * (when_s - (time_t)when_s)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &when, NULL);
}

static void fail(const char *what, const char *detail)
{
    fprintf(stderr, "load: %s%s\n", what, detail);
    exit(1);
}

static void *work(void *argument)
{
    Worker *w = argument;
    cpu_set_t *cpus = CPU_ALLOC(w->cpu + 1);
    size_t size = CPU_ALLOC_SIZE(w->cpu + 1);
    CPU_ZERO_S(size, cpus);
    CPU_SET_S(w->cpu, size, cpus);
    if (sched_setaffinity(0, size, cpus))
        fail("cannot pin a thread to its CPU", "");
    if (w->bytes && posix_memalign((void **)&w->buffer, BLOCK_BYTES, w->bytes))
        fail("not enough memory", "");
    for (size_t i = 0; i < w->bytes / sizeof(uint64_t); i++)
        ((uint64_t *)w->buffer)[i] = i * UINT64_C(0x9e3779b97f4a7c15);

    pthread_barrier_wait(&filled);

    /* The budget is in CPU time, so that a late wake-up is made good. */
    double start_s = seconds(CLOCK_MONOTONIC), end_s = start_s + length_s;
    double spent_s = seconds(CLOCK_THREAD_CPUTIME_ID);
    for (double until_s = start_s; until_s < end_s; sleep_until(until_s)) {
        until_s = until_s + PERIOD_S < end_s ? until_s + PERIOD_S : end_s;
        double budget_s = spent_s + w->duty * (until_s - start_s);
        while (seconds(CLOCK_MONOTONIC) < until_s &&
               (w->duty >= 1 || seconds(CLOCK_THREAD_CPUTIME_ID) < budget_s))
            w->done += w->slice(w);
    }
    w->cpu_s = seconds(CLOCK_THREAD_CPUTIME_ID) - spent_s;
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        fail("usage: load SECONDS KIND:CPU:DUTY:BYTES...", "");
    int count = argc - 2;
    Worker workers[count];
    length_s = atof(argv[1]);
    pthread_barrier_init(&filled, NULL, count + 1);
    for (int i = 0; i < count; i++) {
        Worker *w = &workers[i];
        char kind[16];
        *w = (Worker){0};
        if (sscanf(argv[i + 2], "%15[a-z]:%d:%lf:%zu", kind, &w->cpu, &w->duty, &w->bytes) == 4)
            for (size_t k = 0; k < sizeof KINDS / sizeof *KINDS; k++)
                if (strcmp(kind, KINDS[k].name) == 0)
                    w->slice = KINDS[k].slice;
        if (!w->slice || ((w->slice == reads || w->slice == writes) && w->bytes < BLOCK_BYTES))
            fail("not a load: ", argv[i + 2]);
        if (pthread_create(&w->thread, NULL, work, w))
            fail("cannot start a thread", "");
    }
    pthread_barrier_wait(&filled);
    puts("ready");
    fflush(stdout);
    for (int i = 0; i < count; i++) {
        pthread_join(workers[i].thread, NULL);
        printf("%.6f %.0f\n", workers[i].cpu_s, workers[i].done);
    }
    return 0;
}
