"""Load a web server with ab, in steps or at its peak.

usage: clients.py steps|peak SECONDS CLIENTS ADDRESS PORT
"""

import os
import re
import subprocess
import sys
import time

STEPS = 6
# ab reserves memory for as many requests as it may make, so a long run is cut into rounds.
ROUND_S, MOST_REQUESTS_PER_S = 30, 500000
# One client that never pauses already keeps a server core busy; lighter loads need pauses.
BURST_S = 0.25


def announce(label):
    with open(os.environ.get("HARNESS_PHASES", os.devnull), "a") as phases:
        phases.write(label + "\n")


def served(report):
    """Return the requests in ab's report. It exits 0 even if every reply was an error."""
    counts = dict(re.findall(r"(?m)^(Complete|Failed|Non-2xx) \w+:\s+(\d+)", report))
    if any(int(counts.get(bad, 0)) for bad in ("Failed", "Non-2xx")):
        sys.exit(f"{report}\nsome requests failed or were not answered with the page")
    if not int(counts.get("Complete", 0)):
        sys.exit(f"{report}\nno request was answered")
    return int(counts["Complete"])


def ab(url, clients, *limit):
    command = ["ab", "-q", "-d", "-S", "-c", str(clients), *map(str, limit), url]
    done = subprocess.run(command, stdout=subprocess.PIPE, universal_newlines=True)
    if done.returncode:
        sys.exit(f"ab ended with status {done.returncode}")
    return served(done.stdout)


def flat_out(url, clients, seconds):
    rounds = [min(ROUND_S, seconds - start) for start in range(0, seconds, ROUND_S)]
    return sum(ab(url, clients, "-t", s, "-n", s * MOST_REQUESTS_PER_S) for s in rounds)


def paced(url, clients, seconds, per_s):
    start_s, count = time.monotonic(), 0
    burst = max(1, round(per_s * BURST_S))
    while time.monotonic() < start_s + seconds:
        count += ab(url, min(clients, burst), "-n", burst)
        time.sleep(max(0, start_s + min(seconds, count / per_s) - time.monotonic()))
    return count


def main(load, seconds, clients, address, port):
    url = f"http://{f'[{address}]' if ':' in address else address}:{port}/index.html"
    seconds, clients, start_s = int(seconds), int(clients), time.monotonic()
    peak_s = seconds if load == "peak" else max(1, seconds // STEPS)
    announce("load_100")
    total = flat_out(url, clients, peak_s)
    peak_per_s = total / (time.monotonic() - start_s)
    for step in range(1, STEPS) if load == "steps" else ():
        announce(f"load_{100 * step // STEPS}")
        total += paced(url, clients, (seconds - peak_s) / (STEPS - 1), peak_per_s * step / STEPS)
    print(f"served {total} requests, {total / (time.monotonic() - start_s):.1f} a second")
    print(f"peak {peak_per_s:.1f} a second")


if __name__ == "__main__":
    main(*sys.argv[1:])
