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
}


def random_recipe(draw, statements, depth, arrays):
    """Return a few commands, many of which are illegal."""
    lines = []
    for _ in range(draw.randint(1, 5)):
        at, level = draw.randrange(statements), draw.randint(1, depth)
        match draw.choice(["permute", "tile", "tile", "unroll", "unroll", "datacopy", "split"]):
            case "permute":
                lines.append(f"permute({draw.sample(range(1, depth + 1), depth)})")
            case "tile":
                size = draw.choice([0, 1, 3, 4, 8, 64])
                lines.append(f"tile({at}, {level}, {size}, {draw.randint(1, level)})")
                depth += 1
            case "unroll":
                lines.append(f"unroll({at}, {level}, {draw.choice([0, 2, 3, 4])})")
            case "datacopy":
                array, fastest = draw.choice(arrays), draw.choice([-1, 0])
                lines.append(f"datacopy({at}, {level}, '{array}', False, {fastest})")
            case "split":
                sign, other = draw.choice(["<", ">=", "=="]), draw.choice(["7", "L1 + 1", "N - L1"])
                lines.append(f"split({at}, {level}, 'L{draw.randint(1, depth)} {sign} {other}')")
    return "\n".join(lines)
