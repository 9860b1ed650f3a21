/* EP: sum Gaussian pairs made by the polar method. Arithmetic only, with no communication. */
#include "npb.h"

static const struct {
    int log_pairs;
    double sum_x, sum_y;
} PROBLEMS[] = {
    {24, -3.247834652034740e3, -6.958407078382297e3},
    {25, -2.863319731645753e3, -6.320053679109499e3},
    {28, -4.295875165629892e3, -1.580732573678431e4},
    {30, 4.033815542441498e4, -2.660669192809235e4},
    {32, 4.764367927995374e4, -8.084072988043731e4},
};

enum { BATCH = 1024, EP_SEED = 271828183 };

Result run_ep(int level)
{
    int64_t pairs = INT64_C(1) << PROBLEMS[level].log_pairs;
    long first = share(pairs / BATCH, rank, ranks), last = share(pairs / BATCH, rank + 1, ranks);
    double sum_x = 0, sum_y = 0, start_s = together_s();

#pragma omp parallel for reduction(+ : sum_x, sum_y)
    for (long batch = first; batch < last; batch++) {
        uint64_t state = jump(EP_SEED, UINT64_C(2) * BATCH * batch);
        double x[BATCH], y[BATCH], t[BATCH], batch_x = 0, batch_y = 0;
        int kept = 0;
        for (int pair = 0; pair < BATCH; pair++) {
            x[kept] = 2 * draw(&state) - 1;
            y[kept] = 2 * draw(&state) - 1;
            t[kept] = x[kept] * x[kept] + y[kept] * y[kept];
            kept += t[kept] <= 1;
        }
        for (int i = 0; i < kept; i++) {
            double factor = sqrt(-2 * log(t[i]) / t[i]);
            batch_x += x[i] * factor;
            batch_y += y[i] * factor;
        }
        sum_x += batch_x;
        sum_y += batch_y;
    }
    sum_x = sum_over_ranks(sum_x);
    sum_y = sum_over_ranks(sum_y);

    Result result = {.seconds = together_s() - start_s, .operations = 2.0 * pairs};
    sprintf(result.size, "%.0f", result.operations);
    result.verified = fabs(sum_x / PROBLEMS[level].sum_x - 1) <= 1e-8 &&
                      fabs(sum_y / PROBLEMS[level].sum_y - 1) <= 1e-8;
    return result;
}
