"""Loop nests of the kinds that users bring, and random recipes for them."""

NESTS = {
    "initialised product": """
        void f(int N, float c[N][N], float a[N][N], float b[N][N], float alpha) {
            int i, j, k;
            for (i = 0; i < N; i++)
                for (j = 0; j < N; j++) {
                    c[i][j] = 0.0f;
                    for (k = 0; k < N; ++k) c[i][j] += alpha * a[i][k] * b[k][j];
                }
        }""",
    "two sibling loops": """
        void f(double a[N][N]) {
            for (int k = 0; k < N - 1; k++) {
                for (int i = k + 1; i < N; i++) a[i][k] /= a[k][k] + 2 * N;
                for (int i = k + 1; i < N; i++)
                    for (int j = k + 1; j < N; j++) a[i][j] = a[i][j] - a[i][k] * a[k][j];
            }
        }""",
    "triangular solve": """
        void f(double x[N][N], double l[N][N]) {
            for (int j = 0; j < N; j++)
                for (int i = 0; i < N; i++) {
                    for (int k = 0; k < i; k++) x[i][j] -= l[i][k] * x[k][j];
                    x[i][j] /= l[i][i] + N;
                }
        }""",
    "symmetric update": """
        void f(double c[N][N], double a[N * N]) {
            for (int i = 0; i < N; i++)
                for (int j = 0; j <= i; j++)
                    for (int k = 0; k < N; k++) c[i][j] += a[i * N + k] * a[k * N + j];
        }""",
    "seidel": """
        void f(double a[N][N]) {
            for (int t = 0; t < 3; t++)
                for (int i = 1; i < N - 1; i++)
                    for (int j = 1; j < N - 1; j++)
                        a[i][j] = (a[i - 1][j + 1] + a[i][j - 1] + a[i + 1][j]) / 3;
        }""",
    "strides, a temporary and a condition": """
        #include <math.h>
        #define WEIGHT 0.25  // a default
        static void f(double a[N][N], double b[N][N], double v[N]) {
            for (int i = N - 1; i >= 0; i--)
                for (int j = 1; j < N && j < i + 9; j += 2) {
                    double t = sqrt(b[j][i]) + i;
                    a[i][j] = t * WEIGHT + a[i][j - 1];
                    if (j > 2) v[j] += a[i][j] > 1 ? b[i][j] : -b[i][j];
                }
        }""",
    "private sums through pointers": """
        #include <stddef.h>
        void f(double **c, const double *a, double (*b)[N]) {
            double s;
            for (size_t i = 0; i < N; i++)
                for (size_t j = 0; j < N; j++) {
                    s = 0;
                    for (size_t k = 0; k != j; k++) s += a[i * N + k] * b[k][j];
                    double t[2];
                    t[0] = s * s, t[1] = s + 1;
                    c[i][j] = t[0] / t[1];
                }
        }""",
    "nests in a row": """
        static double w[N][N];
        double f(double a[N][N], double b[N][N]) {
            double h = 1.0 / N, total = 0;
            for (int i = 0; i < N; i++)
                for (int j = 0; j < N; j++) { w[i][j] = h * a[i][j]; b[i][j] += w[i][j]; }
            for (int i = 1; i < N; i++)
                for (int j = 0; j < N - 1; j++) a[i][j] = w[i - 1][j] - b[i][j];
            h = a[2][2];
            for (int i = 0; i < N; i++)
                for (int j = 0; j < N; j++) total += h * a[i][j];
            return total;
        }""",
    "integers, a band and else": """
        #define MAX(a, b) ((a) > (b) ? (a) : (b))
        static int min(int a, int b) { return a < b ? a : b; }
        void f(unsigned h[N][N], short v[N], float x[N][N]) {
            for (int i = 0; i < N; i++)
                for (unsigned j = MAX(0, i - 4); j < min(N, i + 6); j++) {
                    float t;
                    if (x[i][j] > 1) t = x[i][j]; else { t = -1; h[i][j]++; }
                    if (j < i) h[i][j] = (j - i) / 3 + h[i][j] * 2654435761u;
                    else x[i][j] = t + (j > 0 ? v[j - 1] : 010);
                }
        }""",
}
COMMANDS = """permute tile tile unroll unroll datacopy split distribute fuse peel shift shift_to
skew reverse scale nonsingular omp_for loop"""


def random_recipe(draw, nest):
    """Return a few commands, many of which are illegal."""
    arrays = [v.name for v in nest.variables.values() if v.extents and v.storage != "private"]
    bodies = [piece for piece in nest.pieces if piece.loops]
    statements, depth = sum(len(piece.numbers) for piece in bodies), len(bodies[0].loops)
    lines = []
    for _ in range(draw.randint(1, 4)):
        at, level = draw.randrange(statements), draw.randint(1, depth)
        every = list(range(statements))
        some = draw.choice([every, sorted(draw.sample(every, draw.randint(1, statements)))])
        amount = draw.choice([-3, -1, 1, 2])
        match name := draw.choice(COMMANDS.split()):
            case "permute":
                arguments = [draw.sample(range(1, depth + 1), depth)]
            case "tile":
                arguments = [at, level, draw.choice([0, 1, 3, 4, 8, 64]), draw.randint(1, level)]
                depth += 1
            case "unroll":
                arguments = [at, level, draw.choice([0, 2, 3, 4])]
            case "datacopy":
                arguments = [at, level, draw.choice(arrays), False, draw.choice([-1, 0])]
            case "split":
                sign, other = draw.choice(["<", ">=", "=="]), draw.choice(["7", "L1 + 1", "N - L1"])
                arguments = [at, level, f"L{draw.randint(1, depth)} {sign} {other}"]
            case "distribute" | "fuse" | "reverse":
                arguments = [some, level]
            case "peel" | "shift_to":
                arguments = [at, level, amount]
            case "shift" | "scale":
                arguments = [some, level, amount]
            case "skew":
                outer = [draw.randint(-1, 2) for _ in range(level - 1)]
                arguments = [some, level, [*outer, draw.choice([1, 1, 2, -1])]]
            case "nonsingular":
                side = range(depth)
                arguments = [[[draw.choice([0, 0, 1, 2]) + (r == c) for c in side] for r in side]]
            case "omp_for":
                arguments = [at, level]
            case "loop":
                roots = sorted({piece.places[0] for piece in bodies})
                arguments = [first := draw.randrange(len(roots)), len(roots) - 1]
                statements = sum(len(p.numbers) for p in bodies if p.places[0] >= roots[first])
        lines.append(f"{name}({', '.join(map(repr, arguments))})")
    return "\n".join(lines)
