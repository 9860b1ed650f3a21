/* CG: the smallest eigenvalue of a sparse matrix, by inverse iteration with conjugate gradients.
 * Each process holds a block of rows. */
#include "npb.h"

typedef struct {
    int n, nonzeros, iterations;
    double shift, zeta;
} Problem;

static const Problem PROBLEMS[] = {
    {1400, 7, 15, 10, 8.5971775078648},     {7000, 8, 15, 12, 10.362595087124},
    {14000, 11, 15, 20, 17.130235054029},   {75000, 13, 75, 60, 22.712745482631},
    {150000, 15, 75, 110, 28.973605592845},
};

enum { STEPS = 25, MOST_ENTRIES = 16 };

typedef struct {
    int count, position[MOST_ENTRIES];
    double value[MOST_ENTRIES];
} Vector;

/* Rows first..last-1. Row r is entries start[r]..end[r]-1, in column order. */
typedef struct {
    int n, first, last, *column;
    long *start, *end;
    double *value;
} Matrix;

/* The entry at `position`, or v->count if there is none. */
static int find(const Vector *v, int position)
{
    int entry = 0;
    while (entry < v->count && v->position[entry] != position)
        entry++;
    return entry;
}

static void set(Vector *v, int position, double value)
{
    int entry = find(v, position);
    v->count += entry == v->count;
    v->position[entry] = position;
    v->value[entry] = value;
}

static Vector *random_vectors(Problem problem)
{
    Vector *vectors = allocate(problem.n, sizeof *vectors);
    uint64_t state = jump(SEED, 1);
    int span = 1;
    while (span < problem.n)
        span *= 2;
    for (int i = 0; i < problem.n; i++) {
        Vector *v = &vectors[i];
        while (v->count < problem.nonzeros) {
            double value = draw(&state);
            int position = span * draw(&state);
            if (position < problem.n && find(v, position) == v->count)
                set(v, position, value);
        }
        set(v, i, 0.5);
    }
    return vectors;
}

/* Call with each term of the matrix that falls in this process's rows. */
static void add(Matrix *a, int row, int column, double value)
{
    long at = a->end[row];
    if (at > a->start[row] && a->column[at - 1] == column) {
        a->value[at - 1] += value;
        return;
    }
    a->column[at] = column;
    a->value[at] = value;
    a->end[row]++;
}

/* The sum of 0.1^(i/n) v v' over the vectors, plus (0.1 - shift) I. */
static Matrix make_matrix(Problem problem)
{
    int n = problem.n;
    Matrix a = {.n = n, .first = share(n, rank, ranks), .last = share(n, rank + 1, ranks)};
    Vector *vectors = random_vectors(problem);

    /* Chain the vectors' entries by position, and reserve room for each row. */
    int *head = allocate(n, sizeof *head), *next = allocate(n * MOST_ENTRIES + 1, sizeof *next);
    a.start = allocate(n + 1, sizeof *a.start);
    a.end = allocate(n, sizeof *a.end);
    for (int i = 0; i < n; i++)
        for (int entry = 0; entry < vectors[i].count; entry++) {
            int row = vectors[i].position[entry], link = i * MOST_ENTRIES + entry + 1;
            next[link] = head[row];
            head[row] = link;
            if (row >= a.first && row < a.last)
                a.start[row + 1] += vectors[i].count;
        }
    for (int row = 0; row < n; row++) {
        a.end[row] = a.start[row];
        a.start[row + 1] += a.start[row];
    }
    a.column = allocate(a.start[n], sizeof *a.column);
    a.value = allocate(a.start[n], sizeof *a.value);

    /* A page lies in the memory of the socket that first writes it: that of its row's thread. */
#pragma omp parallel for
    for (int row = a.first; row < a.last; row++)
        for (long at = a.start[row]; at < a.start[row + 1]; at++)
            a.value[at] = a.column[at] = -1;

    /* Going by column leaves each row sorted, with equal columns side by side. */
    for (int column = 0; column < n; column++) {
        for (int link = head[column]; link; link = next[link]) {
            int i = (link - 1) / MOST_ENTRIES;
            const Vector *v = &vectors[i];
            double scale = pow(0.1, (double)i / n) * v->value[(link - 1) % MOST_ENTRIES];
            for (int entry = 0; entry < v->count; entry++)
                if (v->position[entry] >= a.first && v->position[entry] < a.last)
                    add(&a, v->position[entry], column, scale * v->value[entry]);
        }
        if (column >= a.first && column < a.last)
            add(&a, column, column, 0.1 - problem.shift);
    }
    free(vectors), free(head), free(next);
    return a;
}

/* q = A p. Returns p . q. */
static double multiply(const Matrix *a, double *p, double *q)
{
    double product = 0;
    gather_doubles(p, a->n);
#pragma omp parallel for reduction(+ : product)
    for (int row = a->first; row < a->last; row++) {
        double sum = 0;
        for (long at = a->start[row]; at < a->end[row]; at++)
            sum += a->value[at] * p[a->column[at]];
        q[row] = sum;
        product += p[row] * sum;
    }
    return sum_over_ranks(product);
}

static double dot(const Matrix *a, const double *x, const double *y)
{
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int i = a->first; i < a->last; i++)
        sum += x[i] * y[i];
    return sum_over_ranks(sum);
}

/* Solve A z = x by STEPS steps from z = 0. Returns the norm of x - A z. */
static double solve(const Matrix *a, const double *x, double *z, double *work)
{
    double *p = work, *q = p + a->n, *r = q + a->n;
    for (int i = a->first; i < a->last; i++) {
        z[i] = 0;
        p[i] = r[i] = x[i];
    }
    double rho = dot(a, r, r);
    for (int step = 0; step < STEPS; step++) {
        double alpha = rho / multiply(a, p, q), new_rho = 0;
#pragma omp parallel for reduction(+ : new_rho)
        for (int i = a->first; i < a->last; i++) {
            z[i] += alpha * p[i];
            r[i] -= alpha * q[i];
            new_rho += r[i] * r[i];
        }
        new_rho = sum_over_ranks(new_rho);
        double beta = new_rho / rho;
        rho = new_rho;
#pragma omp parallel for
        for (int i = a->first; i < a->last; i++)
            p[i] = r[i] + beta * p[i];
    }
    multiply(a, z, q);
    for (int i = a->first; i < a->last; i++)
        r[i] = x[i] - q[i];
    return sqrt(dot(a, r, r));
}

Result run_cg(int level)
{
    Problem problem = PROBLEMS[level];
    Matrix a = make_matrix(problem);
    double *x = allocate(5 * a.n, sizeof *x), *z = x + a.n, zeta = 0, residual = 0;
    for (int i = 0; i < a.n; i++)
        x[i] = 1;

    double start_s = together_s();
    for (int iteration = 0; iteration < problem.iterations; iteration++) {
        residual = solve(&a, x, z, z + a.n);
        zeta = problem.shift + 1 / dot(&a, x, z);
        double norm = sqrt(dot(&a, z, z));
        for (int i = a.first; i < a.last; i++)
            x[i] = z[i] / norm;
    }

    Result result = {.iterations = problem.iterations, .seconds = together_s() - start_s};
    double per_row = problem.nonzeros * (problem.nonzeros + 1);
    result.operations = 2.0 * problem.iterations * a.n * (6 + per_row + STEPS * (5 + per_row));
    sprintf(result.size, "%d", a.n);
    if (rank == 0)
        printf(" Zeta is %.13e, with a residual of %.3e\n", zeta, residual);
    result.verified = fabs(zeta / problem.zeta - 1) <= 1e-10;
    return result;
}
