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
#include <sys/resource.h>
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

/* How often the process has given up its core by itself, to sleep or to wait. */
static long waits_so_far(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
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

static long double get(const struct harness_array *array, const void *data, long at)
{
    int size = array->element_bytes;
    if (array->kind == HARNESS_FLOATING)
        return size == 4 ? ((const float *)data)[at] : size == 8 ? ((const double *)data)[at]
                                                                 : ((const long double *)data)[at];
    return size == 1 ? ((const int8_t *)data)[at] : size == 2 ? ((const int16_t *)data)[at]
         : size == 4 ? ((const int32_t *)data)[at] : ((const int64_t *)data)[at];
}

static void put(const struct harness_array *array, void *data, long at, double value)
{
    int size = array->element_bytes, floating = array->kind == HARNESS_FLOATING;
    int64_t whole = floating ? 0 : (int64_t)floor(value);
    if (floating && size == 4)
        ((float *)data)[at] = (float)value;
    else if (floating && size == 8)
        ((double *)data)[at] = value;
    else if (floating)
        ((long double *)data)[at] = value;
    else if (size == 1)
        ((uint8_t *)data)[at] = (uint8_t)whole;
    else if (size == 2)
        ((uint16_t *)data)[at] = (uint16_t)whole;
    else if (size == 4)
        ((uint32_t *)data)[at] = (uint32_t)whole;
    else
        ((int64_t *)data)[at] = whole;
}

static void *allocated(int number)
{
    const struct harness_array *array = &harness_arrays[number];
    /* Arrays that start at one offset in their pages would collide in the cache. */
    size_t shift = 64 * 17 * number % 4096;
    void *data;
    if (posix_memalign(&data, 4096, bytes(array) + shift)) {
        fprintf(stderr, "no memory for the %zu bytes of %s\n", bytes(array), array->name);
        exit(2);
    }
    return (char *)data + shift;
}

/* The reference takes the first of these that gives finite results. In the first, sums do not
 * cancel, and every bit of the mantissa toggles. */
static const struct { double low, high; int dominant; } INPUTS[] = {
    {0.5, 1.5, 0}, {0.5, 1.5, 1}, {0.25, 0.75, 0}, {0x1p-11, 0x3p-11, 0},
};
enum { INPUT_COUNT = sizeof INPUTS / sizeof *INPUTS };

static void fill(int number, void *data, int choice)
{
    const struct harness_array *array = &harness_arrays[number];
    if (array->from_file) {
        char path[128];
        snprintf(path, sizeof path, "input_%s", array->name);
        FILE *file = fopen(path, "rb");
        if (!file || fread(data, 1, bytes(array), file) != bytes(array) || fclose(file))
            fail(path);
        return;
    }
    double low = INPUTS[choice].low, high = INPUTS[choice].high;
    int dominant = array->dominant;
    if (array->low != array->high)
        low = array->low, high = array->high;
    else if (array->kind == HARNESS_FLOATING)
        dominant |= INPUTS[choice].dominant && array->side;
    else
        low = array->kind == HARNESS_INTEGER, high = low ? 16 : 2;
    uint64_t state = number + 1;
    for (long at = 0; at < array->count; at++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        double value = low + (high - low) * ((state >> 11) * 0x1p-53);
        if (dominant && at % (array->side + 1) == 0)
            value += 2 * array->side;
        put(array, data, at, value);
    }
}

/* Return the name of a result that is not finite, if there is one. */
static const char *not_finite(void **data)
{
    for (int n = 0; n < harness_array_count; n++)
        for (long at = 0; harness_arrays[n].written && at < harness_arrays[n].count; at++)
            if (!isfinite(get(&harness_arrays[n], data[n], at)))
                return harness_arrays[n].name;
    return NULL;
}

static void store(void **data, void **input, FILE *file)
{
    const char *name = NULL;
    for (int choice = 0; choice < INPUT_COUNT; choice++) {
        for (int n = 0; n < harness_array_count; n++)
            if (harness_arrays[n].preset)
                memcpy(data[n], input[n], bytes(&harness_arrays[n]));
            else
                fill(n, data[n], choice);
        harness_call(data);
        if ((name = not_finite(data)))
            continue;
        fputc(choice, file);
        for (int n = 0; n < harness_array_count; n++)
            if (harness_arrays[n].written)
                fwrite(data[n], 1, bytes(&harness_arrays[n]), file);
        if (ferror(file) || fclose(file))
            fail("writing the reference");
        return;
    }
    fprintf(stderr, "the plain kernel leaves a NaN or an infinity in %s, so no variant can be "
            "checked; give it suitable data under [inputs] in kernel.toml\n", name);
    exit(1);
}

/* An element may be off by some roundings of its own size plus that of its neighbours. An
 * integer must be the same. */
static void compare(const struct harness_array *array, const void *data, FILE *file,
                    double roundings)
{
    enum { CHUNK = 4096 };
    static union { long double aligned; char bytes[16 * CHUNK]; } expected;
    double tolerance = roundings * (array->element_bytes == 4 ? FLT_EPSILON : DBL_EPSILON);
    if (array->kind != HARNESS_FLOATING)
        tolerance = 0;
    for (long start = 0; start < array->count; start += CHUNK) {
        long count = array->count - start < CHUNK ? array->count - start : CHUNK;
        if (fread(&expected, array->element_bytes, count, file) != (size_t)count) {
            fprintf(stderr, "the reference is cut short\n");
            exit(2);
        }
        long double typical = 0;
        for (long at = 0; at < count; at++)
            typical += fabsl(get(array, &expected, at)) / count;
        for (long at = 0; at < count; at++) {
            long double right = get(array, &expected, at), found = get(array, data, start + at);
            if (!(fabsl(found - right) <= tolerance * (fabsl(right) + typical))) {
                fprintf(stderr, "wrong result: element %ld of %s is %.17Lg, and the plain kernel "
                        "gives %.17Lg\n", start + at, array->name, found, right);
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
    int choice = measuring ? fgetc(file) : 0;
    if (choice < 0 || choice >= INPUT_COUNT)
        fail(argv[2]);
    for (int n = 0; n < harness_array_count; n++) {
        const struct harness_array *array = &harness_arrays[n];
        data[n] = array->global ? array->global : allocated(n);
        if (measuring && !array->preset)
            fill(n, data[n], choice);
        input[n] = array->preset || (measuring && array->updated) ? allocated(n) : NULL;
        if (input[n])
            memcpy(input[n], data[n], bytes(array));
    }
    if (!measuring) {
        store(data, input, file);
        return 0;
    }

    double least_s = atof(argv[3]), kernel_s = 0, now_s;
    long calls = 0;
    announce("kernel");
    long waits = waits_so_far();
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
    waits = waits_so_far() - waits;
    announce("check");

    for (int n = 0; n < harness_array_count; n++)
        if (harness_arrays[n].written)
            compare(&harness_arrays[n], data[n], file, atof(argv[4]));
    if (fclose(file))
        fail(argv[2]);
    double share = kernel_s / (now_s - start_s);
    printf("{\"runtime_s\": %.9g, \"cpu_time_s\": %.9g, \"calls\": %ld, \"kernel_pct\": %.4g, "
           "\"waits\": %ld}\n",
           kernel_s / calls, cpu_s * share / calls, calls, 100 * share, waits);
    return 0;
}
