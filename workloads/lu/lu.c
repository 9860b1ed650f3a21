/* LU factorisation in place, without pivoting. kernel.toml gives N. */
void lu(double a[N][N])
{
    for (int k = 0; k < N - 1; k++)
        for (int i = k + 1; i < N; i++) {
            a[i][k] /= a[k][k];
            for (int j = k + 1; j < N; j++)
                a[i][j] -= a[i][k] * a[k][j];
        }
}
