"""Users' kernels, compiled and compared with their untouched source."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from harness.core.errors import ConfigError
from harness.kernels.kernel import load_kernel
from tests.kernels.building import SANITISED, Bench, own_kernel
from tests.support import shared

# The others are not kernels, but for `csr`, whose subscripts are indirect.
KERNEL_CASES = """define-exponent dest-header dot else flags-parameter float-times-int global-array
int-array local-header macro-knob many-assignments octal-define omp order-parameter overflow-plain
pointer print-structure private-scalar private-sum reduction-jam return scalar-setup second-nest
size-argument skew typedef unsigned-index"""
POINT = {"size": 23}
SIZED = '[constants]\nN = "size"\n[parameters]\nsize = [23]\n'


def printed(folder, code, main, *flags):
    (folder / "main.c").write_text(f"#include <stdio.h>\n{code}\nint main(void) {{ {main} }}")
    subprocess.run(["cc", "-O0", *flags, "main.c", "-lm"], cwd=folder, check=True)
    return subprocess.run("./a.out", cwd=folder, capture_output=True, text=True).stdout.split()


def case(name):
    return shared(f"../cases/kernels/{name}")


def last_variant(name):
    kernel = load_kernel(case(name))
    point = {name: values[-1] for name, values in kernel.parameters.items()}
    return kernel, point, kernel.variant(point)


@pytest.mark.system
@pytest.mark.parametrize("name", KERNEL_CASES.split())
def test_a_case_gives_its_sources_result(tmp_path, name):
    kernel, point, code = last_variant(name)
    assert Bench(tmp_path, kernel, ["-O0", "-fopenmp"]).measure(point, code=code)["calls"] == 1


@pytest.mark.system
def test_integers_keep_their_meaning(tmp_path):
    main = 'static double w[N]; f(w); printf("%g", w[5000]);'
    wrapped = (5000 * 1664525 + 1013904223) % 2**32 % 1000
    assert printed(tmp_path, last_variant("unsigned-index")[2], main) == [str(wrapped)]
    main = 'double a[N] = {1}, b[N]; f(a, b); printf("%g", b[0]);'
    kernel, point, code = last_variant("octal-define")
    assert printed(tmp_path, code, main) == ["8"]
    assert case("octal-define/k.c").read_text().strip() in kernel.plain(point)


@pytest.mark.system
def test_a_variant_is_right_at_other_sizes_or_refuses_them(tmp_path):
    main = "double x[50], y[50] = {0}; for (int i = 0; i < 50; i++) x[i] = 1;"
    main += 'f(5, x, y); f(37, x, y); f(45, x, y); printf("%g %g %g %g", y[4], y[5], y[44], y[45]);'
    assert printed(tmp_path, last_variant("size-argument")[2], main) == ["6", "4", "2", "0"]
    with pytest.raises(subprocess.CalledProcessError):
        printed(tmp_path, last_variant("typedef")[2], "", "-DN=38")


def test_a_tuning_macro_is_no_size_and_a_count_of_steps_is(tmp_path):
    assert load_kernel(case("macro-knob")).size_names() == ["size"]
    source = """void f(double a[N]) { for (int t = 0; t < T; t++)
        for (int b = 0; b < N; b += B) { int end = b + B < N ? b + B : N;
            for (int i = b; i < end; i++) a[i] *= W; } }"""
    manifest = '[constants]\nN = 30\nT = "t"\nB = "b"\nW = "w"\n[parameters]\n'
    manifest += "t = [2, 3]\nb = [4, 7]\nw = [2, 3]"
    assert own_kernel(tmp_path, source, "", manifest).size_names() == ["t", "w"]


@pytest.mark.system
def test_a_scop_in_a_whole_program_with_headers_elsewhere(tmp_path):
    (tmp_path / "common").mkdir()
    (tmp_path / "common/types.h").write_text("#pragma once\ntypedef struct { int n; } unused;")
    source = """#include <stdio.h>
        #include <stdint.h>
        #include <types.h>
        #include "types.h"
        enum { PAD = 2 };
        void elsewhere(FILE *);
        void f(int64_t a[N + PAD], uint8_t *b, long double *sum) {
            int i, n = N / 2;
            for (i = 1; i < N; i *= 2) a[i] = i;
            #pragma scop
            for (i = n; i >= 0; i--) { const int at = 2 * i; *sum += a[at + 1] <<= b[i] % 4; }
            #pragma endscop
        }
        int main(void) { elsewhere(stderr); }"""
    kernel = own_kernel(tmp_path, source, "unroll(0, 1, 5)", f'include = ["common"]\n{SIZED}')
    assert kernel.nest(POINT).variables["b"].extents == (12,)
    assert Bench(tmp_path, kernel, SANITISED).measure(POINT)["calls"] == 1


@pytest.mark.system
@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("double f(float *x) { double s = 0; LOOP s += x[i]; return s; }", "+=", "-="),
        ("long g[N]; void f(void) { LOOP g[i] += 1L << 60; }", "60;", "60, g[i]++;"),
        ("double s = 2; void f(float *x) { LOOP s *= x[i]; }", "*=", "+="),
        ("int main(void) { float a[N]; LOOP a[i] = i; return 0; }", "= i;", "= -i;"),
    ],
    ids=["returned", "global integers", "initialised global", "local array"],
)
def test_every_kind_of_result_is_checked(tmp_path, source, right, wrong):
    source = source.replace("LOOP", "for (int i = 0; i < N; i++)")
    kernel = own_kernel(tmp_path, source, "tile(0, 1, 4)")
    bench = Bench(tmp_path, kernel, ["-O0"])
    assert bench.measure(POINT, least_s=0.01)["calls"] > 1
    assert "wrong result" in bench.check(kernel.plain(POINT).replace(right, wrong), POINT).stderr


@pytest.mark.system
def test_the_users_own_input_is_what_the_kernel_gets(tmp_path):
    source = """void f(int k[N], double x[N], double y[N]) {
        for (int i = 0; i < N; i++) y[i] = k[i] == i * i && x[i] >= -9 && x[i] < -8; }"""
    np.savetxt(tmp_path / "k.csv", [np.arange(23) ** 2], "%d", ",")
    kernel = own_kernel(tmp_path, source, "", f'{SIZED}[inputs]\nk = "k.csv"\nx = [-9, -8]')
    Bench(tmp_path, kernel, ["-O0"]).measure(POINT)
    assert np.fromfile(tmp_path / "reference0", offset=1).tolist() == [1] * 23
    with pytest.raises(ConfigError, match="has 23 numbers, and k holds 5"):
        kernel.input_files({"size": 5})


PRODUCT = """void f(float **c, float **a, float **b) {
    for (int i = 0; i < N; i++) for (int j = 0; j < N; j++) {
        c[i][j] = 0;
        for (int k = 0; k < N; k++) c[i][j] += a[i][k] * b[k][j]; } }"""


@pytest.mark.system
@pytest.mark.parametrize(
    ("recipe", "order"),
    [
        ("reverse([0, 1], 2)", "a01 b01 a00 b00 a11 b11 a10 b10"),
        ("distribute([0, 1], 2)", "a00 a01 b00 b01 a10 a11 b10 b11"),
        ("distribute([0, 1], 1)\nfuse([0, 1], 1)", "a00 a01 b00 b01 a10 a11 b10 b11"),
        ("shift([0], 1, 1)", "b00 b01 a00 b10 a01 b11 a10 a11"),
        ("skew([0, 1], 2, [2, 1])\npermute([2, 1])", "a00 b00 a01 b01 a10 b10 a11 b11"),
        ("nonsingular([[1, -2], [1, 1]])", "a01 b01 a11 b11 a00 b00 a10 b10"),
        ("scale([0, 1], 2, 4)\nsplit(0, 1, 'L2 < 4')", "a00 b00 a10 b10 a01 b01 a11 b11"),
        ("shift_to(0, 2, 7)\nsplit(0, 1, 'L2 < 8')", "a00 b00 a10 b10 a01 b01 a11 b11"),
        ("peel(0, 1, -1)\nreverse([2, 3], 2)", "a00 b00 a01 b01 a11 b11 a10 b10"),
    ],
)
def test_a_command_gives_the_order_that_it_stands_for(tmp_path, recipe, order):
    source = """void f(int a[N][N], int b[N][N]) { for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) { a[i][j] = 1; b[i][j] = 1; } }"""
    code = own_kernel(tmp_path, source, recipe).variant({"size": 2})
    traced = re.sub(r"(\w)\[(.*)\]\[(.*)\] = 1;", r'printf("\1%d%d ", (int)(\2), (int)(\3));', code)
    assert printed(tmp_path, traced, "int a[N][N], b[N][N]; f(a, b);") == order.split()


def test_references_are_numbered_as_in_chill_but_in_a_plan_of_format_1(tmp_path):
    kernel = own_kernel(tmp_path, PRODUCT, "datacopy([(1, [2])], 3)")
    assert "a_copy" in kernel.variant(POINT)
    assert "b_copy" in replace(kernel, format=1).variant(POINT)


def test_a_sum_is_reordered_only_where_that_is_allowed(tmp_path):
    with pytest.raises(ConfigError, match="breaks a dependence on c"):
        own_kernel(tmp_path, PRODUCT, "reverse([1], 3)").variant(POINT)
    allowed = own_kernel(tmp_path, PRODUCT, "reverse([1], 3)", f"reorder_sums = true\n{SIZED}")
    assert allowed.variant(POINT)
    for recipe in ("omp_for(1, 3)", "shift([0], 2, 1)"):
        with pytest.raises(ConfigError, match="breaks a dependence on c"):
            replace(allowed, script=recipe).variant(POINT)


def test_the_sources_parallel_loop_stays_parallel():
    kernel, point, _ = last_variant("omp")
    code = kernel.with_flags(["-fopenmp"]).variant(point)
    assert re.search(r"#pragma omp parallel for\n +for \(long ii1", code)


@pytest.mark.system
def test_register_variables_and_pointers_to_rows(tmp_path):
    source = """static double half(register double x) { return x / 2; }
        void f(double **g, double *flat, double out[N][N]) {
            register double t;
            for (register int i = 1; i < N; i++) {
                const double *above = g[i - 1], *row = flat + N * i - 1, *next = row + 1;
                register double *to = &out[i][1];
                for (int j = 0; j < N - 1; j++) {
                    register double left = row[j];
                    t = half(above[j]);
                    if (t > 0.5) { register double u = t; t = u * u; }
                    to[j] = t + left - *(next + j) * *row;
                }
            }
        }"""
    kernel = own_kernel(
        tmp_path, source, "tile(0, 2, 8)\nunroll(0, 2, 2)", f"roundings = 0\n{SIZED}"
    )
    assert kernel.nest(POINT).variables["flat"].extents == (23 * 23 - 1,)
    assert Bench(tmp_path, kernel, SANITISED).measure(POINT)["calls"] == 1


@pytest.mark.system
def test_globals_that_main_would_set_are_constants(tmp_path):
    source = """static int n; static float scale = 9; float a[40];
        void f(void) { for (int i = 0; i < n; i++) a[i] += scale; }"""
    manifest = '[constants]\nn = "size"\nscale = 2\n[parameters]\nsize = [23, 30]'
    kernel = own_kernel(tmp_path, source, "unroll(0, 1, 4)", manifest)
    assert kernel.size_names() == ["size"]
    by_hand = source.replace("i < n", "i < 23").replace("+= scale", "+= 2")
    assert Bench(tmp_path, kernel, SANITISED).measure(POINT, code=by_hand)["calls"] == 1
    main = 'n = 23; f(); n = 24; f(); printf("%g %g %g", a[22], a[23], a[24]);'
    assert printed(tmp_path, kernel.variant(POINT), main) == ["18", "9", "0"]


@pytest.mark.system
def test_a_variant_is_right_for_arrays_that_overlap(tmp_path):
    source = (
        "int f(int *x, int *y) { for (int i = 0; i < N; i++) y[i] = x[i] + 1; return y[N - 1]; }"
    )
    code = own_kernel(tmp_path, source, "reverse([0], 1)").variant(POINT)
    main = 'int a[2 * N] = {0}; printf("%d", f(a, a + N)); printf(" %d", f(a, a + 1));'
    assert printed(tmp_path, code, main) == ["1", "23"]


@pytest.mark.system
def test_a_variant_with_buffers_is_right_on_several_threads(tmp_path):
    source = (
        "void f(int *x) { for (int t = 0; t < 99999; t++) for (int i = 0; i < N; i++) x[i]++; }"
    )
    code = own_kernel(tmp_path, source, "datacopy(0, 1, 'x')").variant(POINT)
    main = """int a[4][N] = {{0}, {1}, {2}, {3}};
        _Pragma("omp parallel for num_threads(4)") for (int k = 0; k < 4; k++) f(a[k]);
        for (int k = 0; k < 4; k++) printf("%d ", a[k][0] - 99999);"""
    assert printed(tmp_path, code, main, "-fopenmp") == ["0", "1", "2", "3"]
