import re

import pytest

from harness.core.errors import ConfigError
from harness.kernels.recipe import read_recipe
from tests.kernels.building import own_kernel
from tests.kernels.nests import NESTS

POINT = {"size": 23}


def nest(body, arguments="double a[N][N]"):
    return f"void f({arguments}) {{\n{body}\n}}"


def rows(body):
    return nest(f"for (int i = 1; i < N; i++) for (int j = 0; j < N - 1; j++) {body}")


@pytest.mark.parametrize(
    "command", ["permute([2, 1])", "tile(0, 2, 4, 1)", "unroll(0, 1, 2)", "split(0, 1, 'L2 < 9')"]
)
def test_what_breaks_a_dependence_is_refused(tmp_path, command):
    recipe = f"original()\n{command}\nunroll(0, 1, 1)"
    kernel = own_kernel(tmp_path, rows("a[i][j] = a[i - 1][j + 1] / 2;"), recipe)
    with pytest.raises(ConfigError, match=rf"k.chill:2: {re.escape(command)} is refused.* on a"):
        kernel.variant(POINT)
    assert own_kernel(tmp_path, rows("a[i][j] = a[i - 1][j] / 2;"), recipe).variant(POINT)


def test_the_check_is_exact_where_distances_alone_would_refuse(tmp_path):
    source = nest(
        "for (int i = 1; i < N; i++) for (int j = 0; j < 5; j++) a[i][j] = a[i - 1][j + 5];"
    )
    assert own_kernel(tmp_path, source, "permute([2, 1])").variant(POINT)


def test_a_copy_that_would_go_stale_is_refused(tmp_path):
    kernel = own_kernel(tmp_path, rows("a[i][j] = a[i - 1][j];"), "datacopy([(0, [1])], 1)")
    with pytest.raises(ConfigError, match="datacopy of a at level 1 is refused"):
        kernel.variant(POINT)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (nest("int i; while (i < N) a[i][0] = 1;"), "k.c:2: a while loop is not supported"),
        (rows("{ if (j > 3) break; a[i][j] = 1; }"), "break is not supported"),
        (nest("for (int i = 0; i < N; i++) if (a[i][0] > 1) for (;;);"), "around a loop"),
        (rows("a[i * j][j] = 1;"), r"`i \* j`, which is not affine"),
        (rows("a[i][j] = rand();"), "a function call"),
        (rows("j = 3;"), "changes its index j"),
        (rows("a[i][j + 2] = 1;"), r"k.c:2: `a\[i\]\[j \+ 2\]` goes outside a\[23, 23\]"),
        (rows("a[i][M] = 1;"), r"M, which is neither.*\[constants\]"),
        (nest("for (int i = 1; i < N; i *= 2) a[i][0] = 1;"), "does not step i by a constant"),
        (nest("for (int i = 30; i != N; i++) a[0][0] = 1;"), "does not end the loop"),
        (nest("for (int i = 1; i > 0; i++) a[0][0] = 1;"), "does not end the loop"),
        (nest("for (int i = 0; i < N; i++) a[i - 1] = 1;", "double *a"), "goes outside a"),
        (nest("for (unsigned i = N - 1; i >= 0; i--) a[0][0] = 1;"), "wraps round as unsigned"),
        (nest("for (unsigned i = 0; i < N - 30; i++) a[0][0] = 1;"), "wraps round as unsigned"),
        (nest("for (char i = 0; i < 10 * N; i++) a[0][0] = 1;"), "wraps round as char"),
        (nest("int i; for (i = 0; i < N; i++) a[i][0] = 1; a[0][0] = i;"), "i outside its loop"),
        ("int n; int g(void) { return n++; }" + rows("a[i][j] = g();"), "a function call"),
        (nest("double *p = a[0]; for (int i = 0; i < N; i++) p[i] = 1;"), r"use of `p\[i\]`"),
        (rows("{ float *p = a[i]; p[j] = 1; }"), "an array of its own type"),
        (rows("{ double *p = a[i]; p++; p[j] = 1; }"), "the use of `p`"),
        (rows("{ double *p = a[i] + 2; p[j] = 1; }"), "goes outside a"),
        (rows("{ static double s = 0; a[i][j] = s++; }"), "declare it before the loops"),
        ("const int N = 9;" + rows("a[i][j] = 1;"), "N is not a scalar that"),
        (nest("", "struct s a[N]"), "the argument `struct s"),
        (nest(""), "no loop that writes"),
        ('#include "absent.h"\n' + nest(""), "k.c:1.*absent.h"),
        ("void f(double a[N]) { for (", "k.c"),
        (rows("a[i][j] = " + "-(" * 3000 + "1" + ")" * 3000 + ";"), "nested too deeply"),
    ],
)
def test_a_loop_form_that_we_cannot_analyse_is_refused_by_name(tmp_path, source, message):
    with pytest.raises(ConfigError, match=message):
        own_kernel(tmp_path, source, "").variant(POINT)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("original()\ncoalesce(0, 1)", "k.chill:2: the command coalesce is not supported"),
        ("nonsingular([[1, 1, 0], [2, 2, 0], [0, 0, 1]])", "singular"),
        ("skew([0], 2, [1])", "a list of 2 factors"),
        ("scale([0], 1, 0)", "would not depend on its own loop"),
        ("reverse([0], 3)", "breaks a dependence on c"),
        ("omp_for(0, 3)", "breaks a dependence on c"),
        ("omp_for(0, 1)\nomp_for(0, 2)", "inside another"),
        ("pragma(0, 3, 'omp simd')", "use omp_for"),
        ("import os", "`import os` is not supported"),
        ("for t in [2, 4]: tile(0, 1, t)", "is not supported"),
        ("tile(0, 1, open('ran', 'w').write('x'))", "is not supported"),
        ("tile(0, 1, TI)", "TI has no value"),
        ("tile(0, 4, 8)", "the level must be a whole number from 1 to 3"),
        ("tile(7, 1, 8)", "the statement must be"),
        ("tile(0, 1, 2.5)", "the tile size must be"),
        ("tile(0)", "missing a required argument"),
        ("tile(0, 1, 8, 1, 0, 1, 4)", "alignment of tiles is not supported"),
        ("permute([1, 1, 2])", "each once"),
        ("unroll(0, 1, 100000)", "past the limit of 1024 copies"),
        ("datacopy(0, 1, 'z')", "there is no array 'z'"),
        ("split(0, 1, 'L1 * L2 < 4')", "is not affine"),
        ("tile(0, 1, 2)\n" * 30, "past the limit"),
        ("loop(1)", "the nest must be a whole number from 0 to 0"),
        ("procedure('g')", "has no function g"),
        ("tile(0, 1,", "k.chill:1"),
    ],
)
def test_a_bad_recipe_is_refused_and_never_executed(tmp_path, monkeypatch, recipe, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        own_kernel(tmp_path, NESTS["symmetric update"], recipe).variant(POINT)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("[parameters]\ntile = [2]", "the parameter tile would change nothing"),
        ('[constants]\nN = "sise"\n[parameters]\nsize = [2]', "did you mean 'size'"),
        ("[constants]\nSIZE = 9", "does not use the constant SIZE"),
        ("[parameters]\nsize = []", "a list of 1 or more"),
        ("flag = []\n[parameters]", "did you mean 'flags'"),
    ],
)
def test_a_bad_manifest_is_named(tmp_path, manifest, message):
    with pytest.raises(ConfigError, match=message):
        own_kernel(tmp_path, NESTS["seidel"], "", manifest)


def test_both_syntaxes_say_the_same():
    old = """source: lu.c\r
        procedure: 0
        format : rose
        loop: 0
        TJ = 8  # the parameter wins
        HALF = TJ / 2
        split(1, 2, L1-L2>=HALF)
        datacopy(1, 2, a, false, 1)
        print"""
    new = (
        "from chill import *\nloop(0)\nsplit(1, 2, 'L1 - L2 >= 32')\ndatacopy(1, 2, 'a', False, 1)"
    )
    spelt = [list(map(str, read_recipe(text, "r").commands({"TJ": 64}))) for text in (old, new)]
    assert (
        spelt[0]
        == spelt[1]
        == ["loop(0)", "split(1, 2, 'L1 - L2 >= 32')", "datacopy(1, 2, 'a', False, 1)"]
    )
