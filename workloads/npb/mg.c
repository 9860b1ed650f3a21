/* MG: multigrid V-cycles for Poisson's equation on a periodic cube. Bound by memory bandwidth. */
#include "npb.h"

/* A 27-point stencil. */
typedef struct {
    double centre, face, edge, corner;
} Weights;

static const Weights MINUS_A = {8.0 / 3, 0, -1.0 / 6, -1.0 / 12};
static const Weights RESTRICTION = {1.0 / 2, 1.0 / 4, 1.0 / 8, 1.0 / 16};
static const Weights SMOOTHERS[] = {{-3.0 / 8, 1.0 / 32, -1.0 / 64, 0},
                                    {-3.0 / 17, 1.0 / 33, -1.0 / 61, 0}};

static const struct {
    int log_n, iterations, smoother;
    double norm;
} PROBLEMS[] = {
    {5, 4, 0, 0.5307707005734e-4},  {7, 4, 0, 0.6467329375339e-5},  {8, 4, 0, 0.2433365309069e-5},
    {8, 20, 1, 0.1800564401355e-5}, {9, 20, 1, 0.5706732285740e-6},
};

enum { CHARGES = 10, MOST_LEVELS = 10 };

/* Points 1..n on each axis. Points 0 and n + 1 copy the opposite face. */
typedef struct {
    int n;
    double *points;
} Grid;

static double *row(Grid grid, int y, int z)
{
    return grid.points + ((size_t)z * (grid.n + 2) + y) * (grid.n + 2);
}

/* Waking threads costs more than a small grid's work. */
#define LARGE(grid) ((grid).n > 16)

static void clear(Grid grid)
{
#pragma omp parallel for if (LARGE(grid))
    for (int z = 0; z <= grid.n + 1; z++)
        memset(row(grid, 0, z), 0, sizeof(double) * (grid.n + 2) * (grid.n + 2));
}

static Grid make_grid(int n)
{
    Grid grid = {n, allocate((size_t)(n + 2) * (n + 2) * (n + 2), sizeof(double))};
    clear(grid); /* so that pages lie with the threads that use them, before the clock starts */
    return grid;
}

/* Copy the edges of plane z round it. */
static void wrap_plane(Grid grid, int z)
{
    int n = grid.n;
    for (int y = 1; y <= n; y++) {
        double *points = row(grid, y, z);
        points[0] = points[n];
        points[n + 1] = points[1];
    }
    memcpy(row(grid, 0, z), row(grid, n, z), sizeof(double) * (n + 2));
    memcpy(row(grid, n + 1, z), row(grid, 1, z), sizeof(double) * (n + 2));
    if (z == 1 || z == n)
        memcpy(row(grid, 0, z == 1 ? n + 1 : 0), row(grid, 0, z), sizeof(double) * (n + 2) * (n + 2));
}

/* Weigh the nine rows round (y, z). The stencil at x is then level[x] + side[x-1] + side[x+1]. */
static void weigh_rows(Grid in, int y, int z, Weights w, double *restrict level,
                       double *restrict side)
{
    const double *p = row(in, y, z);
    long dy = in.n + 2, dz = dy * dy;
    for (long x = 0; x < dy; x++) {
        double beside = p[x - dy] + p[x + dy] + p[x - dz] + p[x + dz];
        double across = p[x - dy - dz] + p[x + dy - dz] + p[x - dy + dz] + p[x + dy + dz];
        level[x] = w.centre * p[x] + w.face * beside + w.edge * across;
        side[x] = w.face * p[x] + w.edge * beside + w.corner * across;
    }
}

/* out = base + stencil(in). `out` may be `base`. */
static void add_stencil(Grid out, Grid base, Weights weights, Grid in)
{
    int n = out.n;
#pragma omp parallel for if (LARGE(out))
    for (int z = 1; z <= n; z++) {
        double level[n + 2], side[n + 2];
        for (int y = 1; y <= n; y++) {
            double *to = row(out, y, z), *from = row(base, y, z);
            weigh_rows(in, y, z, weights, level, side);
            for (int x = 1; x <= n; x++)
                to[x] = from[x] + level[x] + side[x - 1] + side[x + 1];
        }
        wrap_plane(out, z);
    }
}

/* Coarse point i lies on fine point 2i. */
static void coarsen(Grid coarse, Grid fine)
{
#pragma omp parallel for if (LARGE(fine))
    for (int z = 1; z <= coarse.n; z++) {
        double level[fine.n + 2], side[fine.n + 2];
        for (int y = 1; y <= coarse.n; y++) {
            double *to = row(coarse, y, z);
            weigh_rows(fine, 2 * y, 2 * z, RESTRICTION, level, side);
            for (int x = 1; x <= coarse.n; x++)
                to[x] = level[2 * x] + side[2 * x - 1] + side[2 * x + 1];
        }
        wrap_plane(coarse, z);
    }
}

/* fine += the trilinear interpolation of coarse. */
static void add_prolonged(Grid fine, Grid coarse)
{
#pragma omp parallel for if (LARGE(fine))
    for (int z = 1; z <= fine.n; z++) {
        double mean[coarse.n + 1];
        for (int y = 1; y <= fine.n; y++) {
            const double *a = row(coarse, y / 2, z / 2), *b = row(coarse, (y + 1) / 2, z / 2),
                         *c = row(coarse, y / 2, (z + 1) / 2),
                         *d = row(coarse, (y + 1) / 2, (z + 1) / 2);
            double *to = row(fine, y, z);
            for (int x = 0; x <= coarse.n; x++)
                mean[x] = 0.25 * (a[x] + b[x] + c[x] + d[x]);
            for (int x = 1; x <= coarse.n; x++) {
                to[2 * x - 1] += 0.5 * (mean[x - 1] + mean[x]);
                to[2 * x] += mean[x];
            }
        }
        wrap_plane(fine, z);
    }
}

typedef struct {
    double value, *point;
} Extreme;

/* Keep the CHARGES largest values offered, smallest first. */
static void offer(Extreme *largest, double value, double *point)
{
    if (value <= largest[0].value)
        return;
    int at = 0;
    for (; at + 1 < CHARGES && largest[at + 1].value < value; at++)
        largest[at] = largest[at + 1];
    largest[at] = (Extreme){value, point};
}

/* +1 where the largest draws fall, and -1 at the smallest. */
static Grid make_charges(int n)
{
    Grid v = make_grid(n);
    Extreme high[CHARGES] = {{0}}, low[CHARGES] = {{0}};
    uint64_t state = SEED;
    for (int z = 1; z <= n; z++)
        for (int y = 1; y <= n; y++)
            for (int x = 1; x <= n; x++) {
                double value = draw(&state);
                offer(high, value, row(v, y, z) + x);
                offer(low, 1 - value, row(v, y, z) + x);
            }
    for (int i = 0; i < CHARGES; i++) {
        *high[i].point = 1;
        *low[i].point = -1;
    }
    return v;
}

/* Improve u[level] as a solution of A u = v, given its residual in r[level]. */
static void cycle(Grid *u, Grid *r, Grid v, int level, Weights smoother)
{
    if (level > 1) {
        coarsen(r[level - 1], r[level]);
        clear(u[level - 1]);
        cycle(u, r, r[level - 1], level - 1, smoother);
        add_prolonged(u[level], u[level - 1]);
        add_stencil(r[level], v, MINUS_A, u[level]);
    }
    add_stencil(u[level], u[level], smoother, r[level]);
}

static double root_mean_square(Grid grid)
{
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int z = 1; z <= grid.n; z++)
        for (int y = 1; y <= grid.n; y++)
            for (int x = 1; x <= grid.n; x++)
                sum += row(grid, y, z)[x] * row(grid, y, z)[x];
    return sqrt(sum / pow(grid.n, 3));
}

Result run_mg(int level)
{
    int top = PROBLEMS[level].log_n, n = 1 << top, iterations = PROBLEMS[level].iterations;
    Grid u[MOST_LEVELS], r[MOST_LEVELS], v = make_charges(n);
    for (int i = 1; i <= top; i++) {
        u[i] = make_grid(1 << i);
        r[i] = make_grid(1 << i);
    }

    double start_s = together_s();
    add_stencil(r[top], v, MINUS_A, u[top]);
    for (int iteration = 0; iteration < iterations; iteration++) {
        cycle(u, r, v, top, SMOOTHERS[PROBLEMS[level].smoother]);
        add_stencil(r[top], v, MINUS_A, u[top]);
    }
    double norm = root_mean_square(r[top]);

    Result result = {.iterations = iterations, .seconds = together_s() - start_s};
    result.operations = 58 * iterations * pow(n, 3);
    sprintf(result.size, "%dx%dx%d", n, n, n);
    result.verified = fabs(norm / PROBLEMS[level].norm - 1) <= 1e-8;
    return result;
}
