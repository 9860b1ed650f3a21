/* Each interior point from its six face neighbours. kernel.toml gives N. */
void stencil(double a[N][N][N], double b[N][N][N])
{
    for (int k = 1; k < N - 1; k++)
        for (int j = 1; j < N - 1; j++)
            for (int i = 1; i < N - 1; i++)
                a[k][j][i] = (1.0 / 6) * (b[k][j][i - 1] + b[k][j][i + 1] + b[k][j - 1][i] +
                                          b[k][j + 1][i] + b[k - 1][j][i] + b[k + 1][j][i]);
}
