"""Keep one Python interpreter busy with calls, lookups, arithmetic, strings and exceptions.

usage: interpreter.py ROUNDS
"""

import platform
import sys
import time

N = 100000


class Counter:
    def __init__(self):
        self.total = 0

    def add(self, amount=1):
        self.total += amount


def calls():
    counter = Counter()
    for i in range(N):
        counter.add()
        counter.add(amount=i)
    return counter.total == N + N * (N - 1) // 2


def arithmetic():
    squares, halves = 0, 0.0
    for i in range(N):
        squares += i * i
        halves += i / 2 if i % 2 else -i / 2
    return squares == (N - 1) * N * (2 * N - 1) // 6 and halves == N / 4


def containers():
    groups = {}
    for i in range(N):
        groups.setdefault(i % 100, []).append((-i, i))
    return sum(sorted(group)[0][1] for group in groups.values()) == sum(range(N - 100, N))


def strings():
    words = " ".join(f"Word{i}" for i in range(N)).lower().split()
    return sum(int(word[4:]) for word in words if word.startswith("word")) == N * (N - 1) // 2


def exceptions():
    caught = 0
    for i in range(N):
        try:
            (1, 2)[i % 4]
        except IndexError:
            caught += 1
    return caught == N // 2


def main(rounds):
    start_s = time.perf_counter()
    for _ in range(rounds):
        for test in (calls, arithmetic, containers, strings, exceptions):
            if not test():
                sys.exit(f"{test.__name__} gave a wrong result")
    round_ms = 1000 * (time.perf_counter() - start_s) / rounds
    print("PYBENCH harness-1")
    print(f"* using {platform.python_implementation()} {platform.python_version()}")
    print(f"Totals: {round_ms:.3f}ms a round")


if __name__ == "__main__":
    main(int(sys.argv[1]))
