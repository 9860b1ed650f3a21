/* FT: the heat equation in three dimensions, by fast Fourier transforms. */
#include "npb.h"

typedef struct {
    double re, im;
} Complex;

static const struct {
    int n[3], steps;
    Complex first, last;
} PROBLEMS[] = {
    {{64, 64, 64}, 6, {554.6087004964, 484.5363331978}, {554.2683411902, 493.2597244941}},
    {{128, 128, 32}, 6, {567.3612178944, 529.3246849175}, {550.4159734538, 523.9212247086}},
    {{256, 256, 128}, 6, {504.6735008193, 511.4047905510}, {509.1487099959, 510.7917842803}},
    {{512, 256, 256}, 20, {517.7643571579, 507.7803458597}, {512.4146770029, 511.5744692211}},
    {{512, 512, 512}, 20, {519.5078707457, 514.9019699238}, {512.9714421109, 512.3465164008}},
};

/* Lines are transformed LANES at a time, which vectorises and uses whole cache lines. */
enum { LANES = 16, LONGEST = 512, FORWARD = 1, INVERSE = -1 };

typedef struct {
    double re[LANES], im[LANES];
} Lanes;

static void butterfly(Lanes *restrict a, Lanes *restrict b, Complex root)
{
    for (int lane = 0; lane < LANES; lane++) {
        double re = root.re * b->re[lane] - root.im * b->im[lane];
        double im = root.re * b->im[lane] + root.im * b->re[lane];
        b->re[lane] = a->re[lane] - re;
        b->im[lane] = a->im[lane] - im;
        a->re[lane] += re;
        a->im[lane] += im;
    }
}

/* Transform every line of n points that lie `stride` apart. */
static void transform_axis(Complex *grid, long total, int n, long stride, int sign)
{
    Complex roots[LONGEST / 2];
    int reversed[LONGEST] = {0};
    for (int i = 0; i < n / 2; i++)
        roots[i] = (Complex){cos(2 * M_PI * i / n), sign * sin(2 * M_PI * i / n)};
    for (int i = 1; i < n; i++)
        reversed[i] = reversed[i / 2] / 2 + i % 2 * n / 2;
    long lane_stride = stride == 1 ? n : 1;

#pragma omp parallel
    {
        Lanes *work = allocate(n, sizeof *work);
#pragma omp for
        for (long line = 0; line < total / n; line += LANES) {
            Complex *first = grid + line / stride * stride * n + line % stride;
            for (int i = 0; i < n; i++)
                for (int lane = 0; lane < LANES; lane++) {
                    Complex point = first[i * stride + lane * lane_stride];
                    work[reversed[i]].re[lane] = point.re;
                    work[reversed[i]].im[lane] = point.im;
                }
            for (int half = 1; half < n; half *= 2)
                for (int block = 0, turn = n / 2 / half; block < n; block += 2 * half)
                    for (int i = 0; i < half; i++)
                        butterfly(&work[block + i], &work[block + i + half], roots[i * turn]);
            for (int i = 0; i < n; i++)
                for (int lane = 0; lane < LANES; lane++)
                    first[i * stride + lane * lane_stride] =
                        (Complex){work[i].re[lane], work[i].im[lane]};
        }
        free(work);
    }
}

static void transform(Complex *grid, const int n[3], int sign)
{
    long total = (long)n[0] * n[1] * n[2], stride = 1;
    for (int axis = 0; axis < 3; stride *= n[axis++])
        transform_axis(grid, total, n[axis], stride, sign);
}

/* The spectrum at time `step`. Its decay is a product of one factor for each axis. */
static void evolve(Complex *out, const Complex *spectrum, const int n[3], int step)
{
    double decay[3][LONGEST];
    for (int axis = 0; axis < 3; axis++)
        for (int i = 0; i < n[axis]; i++) {
            int k = i < n[axis] / 2 ? i : i - n[axis];
            decay[axis][i] = exp(-4e-6 * M_PI * M_PI * k * k * step);
        }
#pragma omp parallel for
    for (long line = 0; line < n[1] * n[2]; line++) {
        double line_decay = decay[1][line % n[1]] * decay[2][line / n[1]];
        for (long x = 0, at = line * n[0]; x < n[0]; x++, at++) {
            double factor = line_decay * decay[0][x];
            out[at] = (Complex){spectrum[at].re * factor, spectrum[at].im * factor};
        }
    }
}

static Complex checksum(const Complex *grid, const int n[3])
{
    double re = 0, im = 0, total = (double)n[0] * n[1] * n[2];
    for (long j = 1; j <= 1024; j++) {
        Complex point = grid[(5 * j % n[2] * n[1] + 3 * j % n[1]) * n[0] + j % n[0]];
        re += point.re;
        im += point.im;
    }
    return (Complex){re / total, im / total};
}

static int agrees(Complex found, Complex known)
{
    return hypot(found.re - known.re, found.im - known.im) <= 1e-12 * hypot(known.re, known.im);
}

Result run_ft(int level)
{
    const int *n = PROBLEMS[level].n, steps = PROBLEMS[level].steps;
    long plane = n[0] * n[1], total = plane * n[2];
    Complex *spectrum = allocate(total, sizeof *spectrum), *grid = allocate(total, sizeof *grid);
    Complex first = {0, 0}, last = {0, 0};
    /* Pages are placed with the threads that use them, before the clock starts. */
#pragma omp parallel for
    for (long at = 0; at < total; at++)
        spectrum[at] = grid[at] = (Complex){1, 1};

    double start_s = together_s();
#pragma omp parallel for
    for (int z = 0; z < n[2]; z++) {
        uint64_t state = jump(SEED, 2 * plane * z);
        for (long at = plane * z; at < plane * (z + 1); at++) {
            spectrum[at].re = draw(&state);
            spectrum[at].im = draw(&state);
        }
    }
    transform(spectrum, n, FORWARD);
    for (int step = 1; step <= steps; step++) {
        evolve(grid, spectrum, n, step);
        transform(grid, n, INVERSE);
        last = checksum(grid, n);
        if (step == 1)
            first = last;
    }

    Result result = {.iterations = steps, .seconds = together_s() - start_s};
    result.operations =
        total * (14.8157 + 7.19641 * log(total) + (5.23518 + 7.21113 * log(total)) * steps);
    sprintf(result.size, "%dx%dx%d", n[0], n[1], n[2]);
    result.verified = agrees(first, PROBLEMS[level].first) && agrees(last, PROBLEMS[level].last);
    return result;
}
