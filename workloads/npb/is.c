/* IS: rank integer keys. Keys are grouped in buckets small enough for the cache, and each process
 * receives and counts a range of buckets. */
#include "npb.h"

enum { ITERATIONS = 10, CHECKS = 5, LOG_BUCKETS = 10, BUCKETS = 1 << LOG_BUCKETS };

/* At iteration i, the key at position[c] has rank base[c] + sign[c] * (i - delay[c]). */
static const struct {
    int log_keys, log_range, position[CHECKS], base[CHECKS], sign[CHECKS], delay[CHECKS];
} PROBLEMS[] = {
    {16, 11, {48427, 17148, 23627, 62548, 4431},
     {0, 18, 346, 64917, 65463}, {1, 1, 1, -1, -1}, {0}},
    {20, 16, {357773, 934767, 875723, 898999, 404505},
     {1249, 11698, 1039987, 1043896, 1048018}, {1, 1, -1, -1, -1}, {2, 2, 0, 0, 0}},
    {23, 19, {2112377, 662041, 5336171, 3642833, 4250760},
     {104, 17523, 123928, 8288932, 8388264}, {1, 1, 1, -1, -1}, {1, 1, 1, 1, 1}},
    {25, 21, {41869, 812306, 5102857, 18232239, 26860214},
     {33422937, 10244, 59149, 33135281, 99}, {-1, 1, 1, -1, 1}, {0}},
    {27, 23, {44172927, 72999161, 74326391, 129606274, 21736814},
     {61147, 882988, 266290, 133997595, 133525895}, {1, 1, 1, -1, -1}, {0}},
};

typedef struct {
    int total, shift;        /* keys on all processes; a key's bucket is key >> shift */
    int first, count, *keys; /* this process holds positions first..first+count-1 */
    int *grouped;            /* the same keys, by bucket */
    int (*before)[BUCKETS + 1]; /* [p][b]: the keys of process p in buckets below b */
    int low, high, *owned;      /* the keys of buckets low..high-1, by sender and then bucket */
    int *smaller;               /* [key]: its rank, for the owned buckets */
} Sort;

static int keys_before(const Sort *s, int bucket)
{
    int sum = 0;
    for (int p = 0; p < ranks; p++)
        sum += s->before[p][bucket];
    return sum;
}

static void group_by_bucket(Sort *s)
{
    int parts = omp_get_max_threads(), shift = s->shift, placed = 0;
    int(*next)[BUCKETS] = allocate(parts, sizeof *next);
#pragma omp parallel for
    for (int part = 0; part < parts; part++)
        for (long i = share(s->count, part, parts), end = share(s->count, part + 1, parts);
             i < end; i++)
            next[part][s->keys[i] >> shift]++;
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        for (int part = 0; part < parts; part++) {
            int count = next[part][bucket];
            next[part][bucket] = placed;
            placed += count;
        }
        s->before[rank][bucket + 1] = placed;
    }
#pragma omp parallel for
    for (int part = 0; part < parts; part++)
        for (long i = share(s->count, part, parts), end = share(s->count, part + 1, parts);
             i < end; i++)
            s->grouped[next[part][s->keys[i] >> shift]++] = s->keys[i];
    free(next);
}

/* Give each process a range of buckets that holds about as many keys as any other's. */
static void deal_buckets(Sort *s)
{
    int bounds[ranks + 1], sent[ranks], received[ranks];
    gather_ints(s->before[0], ranks * (BUCKETS + 1));
    for (int p = 0, bucket = 0; p < ranks; p++) {
        while (keys_before(s, bucket) < share(s->total, p, ranks))
            bucket++;
        bounds[p] = bucket;
    }
    bounds[ranks] = BUCKETS;
    s->low = bounds[rank];
    s->high = bounds[rank + 1];
    for (int p = 0; p < ranks; p++) {
        sent[p] = s->before[rank][bounds[p + 1]] - s->before[rank][bounds[p]];
        received[p] = s->before[p][s->high] - s->before[p][s->low];
    }
    if (ranks > 1)
        exchange(s->grouped, sent, s->owned, received);
}

static void count_smaller(Sort *s)
{
    int width = 1 << s->shift;
#pragma omp parallel for schedule(dynamic)
    for (int bucket = s->low; bucket < s->high; bucket++) {
        int *smaller = s->smaller, *range = smaller + bucket * width;
        const int *sent = s->owned;
        memset(range, 0, width * sizeof *range);
        for (int p = 0; p < ranks; p++) {
            const int *before = s->before[p];
            const int *end = sent + (before[bucket + 1] - before[s->low]);
            for (const int *key = sent + (before[bucket] - before[s->low]); key < end; key++)
                smaller[*key]++;
            sent += before[s->high] - before[s->low];
        }
        for (int i = 0, sum = keys_before(s, bucket); i < width; i++) {
            int equal = range[i];
            range[i] = sum;
            sum += equal;
        }
    }
}

static int holds(const Sort *s, int position)
{
    return position >= s->first && position < s->first + s->count;
}

static int rank_at(const Sort *s, int position)
{
    int key = sum_over_ranks(holds(s, position) ? s->keys[position - s->first] : 0);
    int bucket = key >> s->shift;
    return sum_over_ranks(bucket >= s->low && bucket < s->high ? s->smaller[key] : 0);
}

/* Place each key by its rank: every place must be filled, in order. This uses up the ranks. */
static int sorts(Sort *s)
{
    int first = keys_before(s, s->low), count = keys_before(s, s->high) - first, faults = 0;
    int *sorted = allocate(count, sizeof *sorted);
    memset(sorted, -1, count * sizeof *sorted);
    for (int i = 0; i < count; i++) {
        int place = s->smaller[s->owned[i]]++ - first;
        if (place >= 0 && place < count)
            sorted[place] = s->owned[i];
    }
    for (int i = 0; i < count; i++)
        faults += sorted[i] < (i ? sorted[i - 1] : s->low << s->shift);
    return sum_over_ranks(faults) == 0 && sum_over_ranks(count) == s->total;
}

Result run_is(int level)
{
    int range = 1 << PROBLEMS[level].log_range, faults = 0;
    Sort s = {.total = 1 << PROBLEMS[level].log_keys};
    s.shift = PROBLEMS[level].log_range - LOG_BUCKETS;
    s.first = share(s.total, rank, ranks);
    s.count = share(s.total, rank + 1, ranks) - s.first;
    s.keys = allocate(s.count, sizeof(int));
    s.grouped = allocate(s.count, sizeof(int));
    /* A process gets its share and at most one bucket more; no bucket holds 1% of the keys. */
    s.owned = ranks > 1 ? allocate(s.count + s.total / 100, sizeof(int)) : s.grouped;
    s.before = allocate(ranks, sizeof *s.before);
    s.smaller = allocate(range, sizeof(int));

    int parts = omp_get_max_threads();
#pragma omp parallel for
    for (int part = 0; part < parts; part++) {
        long i = share(s.count, part, parts), end = share(s.count, part + 1, parts);
        for (uint64_t state = jump(SEED, 4 * (s.first + i)); i < end; i++) {
            double sum = 0;
            for (int term = 0; term < 4; term++)
                sum += draw(&state);
            s.grouped[i] = s.keys[i] = range / 4 * sum;
        }
    }

    double start_s = together_s();
    for (int i = 1; i <= ITERATIONS; i++) {
        if (holds(&s, i))
            s.keys[i - s.first] = i;
        if (holds(&s, i + ITERATIONS))
            s.keys[i + ITERATIONS - s.first] = range - i;
        group_by_bucket(&s);
        deal_buckets(&s);
        count_smaller(&s);
        for (int c = 0; c < CHECKS; c++)
            faults += rank_at(&s, PROBLEMS[level].position[c]) !=
                      PROBLEMS[level].base[c] +
                          PROBLEMS[level].sign[c] * (i - PROBLEMS[level].delay[c]);
    }

    Result result = {.iterations = ITERATIONS, .seconds = together_s() - start_s};
    result.operations = (double)ITERATIONS * s.total;
    sprintf(result.size, "%d", s.total);
    result.verified = sorts(&s) && faults == 0;
    return result;
}
