/* Runs one variant of a kernel on a node.
 *
 *   program reference FILE                  stores what one call computes
 *   program measure FILE SECONDS ROUNDINGS  calls it for SECONDS, then compares with FILE
 *
 * Every call starts from the same input, so the last one can be checked and none is spent on
 * checking. The result is one line of JSON.
 */
#define _POSIX_C_SOURCE 200809L
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "driver.h"

static void fail(const char *what)
{
    perror(what);
    exit(2);
}

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static void announce(const char *phase)
{
    const char *path = getenv("HARNESS_PHASES");
    if (!path)
        return;
    FILE *file = fopen(path, "a");
    if (!file || fprintf(file, "%s\n", phase) < 0 || fclose(file))
        fail(path);
}

static size_t bytes(const struct harness_array *array)
{
    return (size_t)array->count * array->element_bytes;
}

static double get(const struct harness_array *array, const void *data, long at)
{
    return array->element_bytes == 8 ? ((const double *)data)[at] : ((const float *)data)[at];
}

/* Values lie in [0.5, 1.5): sums do not cancel, and every bit of the mantissa toggles. */
static void *filled(int number)
{
    const struct harness_array *array = &harness_arrays[number];
    /* Arrays that start at one offset in their pages would collide in the cache. */
    size_t shift = 64 * 17 * number % 4096;
    void *data;
    if (posix_memalign(&data, 4096, bytes(array) + shift)) {
        fprintf(stderr, "no memory for the %zu bytes of %s\n", bytes(array), array->name);
        exit(2);
    }
    data = (char *)data + shift;
    uint64_t state = number + 1;
    for (long at = 0; at < array->count; at++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        double value = 0.5 + (state >> 11) * 0x1p-53;
        if (array->dominant_side && at % (array->dominant_side + 1) == 0)
            value += 2 * array->dominant_side;
        if (array->element_bytes == 8)
            ((double *)data)[at] = value;
        else
            ((float *)data)[at] = (float)value;
    }
    return data;
}

static void store(const struct harness_array *array, const void *data, FILE *file)
{
    for (long at = 0; at < array->count; at++)
        if (!isfinite(get(array, data, at))) {
            fprintf(stderr, "the plain kernel leaves %g in %s, so no variant can be checked\n",
                    get(array, data, at), array->name);
            exit(1);
        }
    if (fwrite(data, 1, bytes(array), file) != bytes(array))
        fail("writing the reference");
}

/* An element may be off by some roundings of its own size plus that of its neighbours. */
static void compare(const struct harness_array *array, const void *data, FILE *file,
                    double roundings)
{
    enum { CHUNK = 4096 };
    static union { double doubles[CHUNK]; float floats[CHUNK]; } expected;
    double tolerance = roundings * (array->element_bytes == 8 ? DBL_EPSILON : FLT_EPSILON);
    for (long start = 0; start < array->count; start += CHUNK) {
        long count = array->count - start < CHUNK ? array->count - start : CHUNK;
        if (fread(&expected, array->element_bytes, count, file) != (size_t)count) {
            fprintf(stderr, "the reference is cut short\n");
            exit(2);
        }
        double typical = 0;
        for (long at = 0; at < count; at++)
            typical += fabs(get(array, &expected, at)) / count;
        for (long at = 0; at < count; at++) {
            double right = get(array, &expected, at), found = get(array, data, start + at);
            if (!(fabs(found - right) <= tolerance * (fabs(right) + typical))) {
                fprintf(stderr, "wrong result: element %ld of %s is %.17g, and the plain kernel "
                        "gives %.17g\n", start + at, array->name, found, right);
                exit(1);
            }
        }
    }
}

int main(int argc, char **argv)
{
    int measuring = argc == 5 && !strcmp(argv[1], "measure");
    if (!measuring && (argc != 3 || strcmp(argv[1], "reference"))) {
        fprintf(stderr, "usage: %s reference FILE | measure FILE SECONDS ROUNDINGS\n", argv[0]);
        return 2;
    }
    announce("setup");
    FILE *file = fopen(argv[2], measuring ? "rb" : "wb");
    if (!file)
        fail(argv[2]);
    void *data[harness_array_count], *input[harness_array_count];
    for (int n = 0; n < harness_array_count; n++) {
        data[n] = filled(n);
        input[n] = measuring && harness_arrays[n].updated ? filled(n) : NULL;
    }

    double least_s = measuring ? atof(argv[3]) : 0, kernel_s = 0, now_s;
    long calls = 0;
    announce("kernel");
    double start_s = seconds(CLOCK_MONOTONIC), cpu_s = seconds(CLOCK_PROCESS_CPUTIME_ID);
    do {
        for (int n = 0; calls && n < harness_array_count; n++)
            if (input[n])
                memcpy(data[n], input[n], bytes(&harness_arrays[n]));
        double before_s = seconds(CLOCK_MONOTONIC);
        harness_call(data);
        now_s = seconds(CLOCK_MONOTONIC);
        kernel_s += now_s - before_s;
        calls++;
    } while (now_s - start_s < least_s);
    cpu_s = seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_s;
    announce("check");

    for (int n = 0; n < harness_array_count; n++) {
        if (harness_arrays[n].written && measuring)
            compare(&harness_arrays[n], data[n], file, atof(argv[4]));
        else if (harness_arrays[n].written)
            store(&harness_arrays[n], data[n], file);
    }
    if (fclose(file))
        fail(argv[2]);
    double share = kernel_s / (now_s - start_s);
    printf("{\"runtime_s\": %.9g, \"cpu_time_s\": %.9g, \"calls\": %ld, \"kernel_pct\": %.4g}\n",
           kernel_s / calls, cpu_s * share / calls, calls, 100 * share);
    return 0;
}
