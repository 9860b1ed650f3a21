/* usage: npb KERNEL CLASS. Prints NASA's result block, and exits 1 unless the result is right. */
#include <strings.h>
#include <time.h>

#include "npb.h"

static const struct {
    const char *name, *operation;
    Result (*run)(int level);
    int spans_nodes;
} KERNELS[] = {
    {"EP", "Random numbers generated", run_ep, 1},
    {"CG", "floating point", run_cg, 1},
    {"MG", "floating point", run_mg, 0},
    {"FT", "floating point", run_ft, 0},
    {"IS", "keys ranked", run_is, 1},
};

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        fprintf(stderr, "npb: no memory for %zu MB; choose a smaller size\n", count * size >> 20);
        exit(1);
    }
    return memory;
}

double together_s(void)
{
    struct timespec now;
    sum_over_ranks(0);
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static int run(int kernel, int level)
{
    if (ranks > 1 && !KERNELS[kernel].spans_nodes) {
        fprintf(stderr, "npb: the bundled %s runs in one process only\n", KERNELS[kernel].name);
        return 2;
    }
    Result result = KERNELS[kernel].run(level);
    if (rank == 0) {
        printf("\n %s Benchmark Completed.\n", KERNELS[kernel].name);
        printf(" Class           = %24c\n", CLASSES[level]);
        printf(" Size            = %24s\n", result.size);
        printf(" Iterations      = %24d\n", result.iterations);
        printf(" Time in seconds = %24.6f\n", result.seconds);
        printf(" Total processes = %24d\n", ranks);
        printf(" Total threads   = %24d\n", ranks * omp_get_max_threads());
        printf(" Mop/s total     = %24.2f\n", result.operations / result.seconds / 1e6);
        printf(" Operation type  = %24s\n", KERNELS[kernel].operation);
        printf(" Verification    = %24s\n", result.verified ? "SUCCESSFUL" : "UNSUCCESSFUL");
        printf(" Version         = %24s\n", "harness-1");
    }
    return !result.verified;
}

int main(int argc, char **argv)
{
    const char *level = argc == 3 && strlen(argv[2]) == 1 ? strchr(CLASSES, argv[2][0]) : NULL;
    for (size_t kernel = 0; level && kernel < sizeof KERNELS / sizeof *KERNELS; kernel++)
        if (strcasecmp(argv[1], KERNELS[kernel].name) == 0) {
            start_processes();
            int status = run(kernel, level - CLASSES);
            end_processes();
            return status;
        }
    fprintf(stderr, "usage: npb ep|cg|mg|ft|is S|W|A|B|C\n");
    return 2;
}
