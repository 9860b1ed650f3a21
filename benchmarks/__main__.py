"""Run the benchmarks: `python -m benchmarks [--quick] [NAME...]`."""

import argparse
from importlib import import_module
from pathlib import Path

NAMES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument(
        "--quick", action="store_true", help="smaller sizes than the documented ones"
    )
    arguments = parser.parse_args()
    for name in arguments.names or NAMES:
        print(f"\n{name}{' (quick)' * arguments.quick}", flush=True)
        for figure in import_module(f"benchmarks.bench_{name}").measure(arguments.quick):
            line = f"  {figure.what}: {figure.value:.5g} {figure.unit}"
            if figure.beside_value:
                ratio = figure.value / figure.beside_value
                line += f"; {figure.beside}: {figure.beside_value:.4g} (ratio {ratio:.3g})"
            if figure.goal:
                line += (
                    f"; goal: {figure.goal}"
                    + {True: ", met", False: ", MISSED", None: ""}[figure.met]
                )
            print(line, flush=True)
