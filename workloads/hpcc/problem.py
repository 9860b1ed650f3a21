"""Write hpccinf.txt for a share of the nodes' memory.

usage: problem.py PERCENT BYTES_A_NODE NODES RANKS
"""

import math
import sys
from pathlib import Path

# HPCC reads the first words of each line, in this order.
TEMPLATE = """\
HPC Challenge input
written by harness
HPL.out  output name (unused)
8        output device: hpccoutf.txt
1        problem sizes
{n}      N
1        block sizes
{block}  NB
0        row-major process mapping
1        process grids
{p}      P
{q}      Q
16.0     residual threshold
1        panel factorisations
2        right-looking
1        recursion limits
4        NBMIN
1        panel divisions
2        NDIV
1        recursive factorisations
1        Crout
1        broadcasts
1        modified ring
1        look-ahead depths
1        DEPTH
2        mixed swapping
64       swapping threshold
0        L1 transposed
0        U transposed
1        equilibration
8        alignment in doubles
(PTRANS follows)
0        more problem sizes
0        N
0        more block sizes
0        NB
"""


def problem(percent, memory_bytes, ranks):
    """The squarest grid that uses every rank, and a matrix of whole blocks that fills the share."""
    p = max(rows for rows in range(1, int(math.sqrt(ranks)) + 1) if ranks % rows == 0)
    n = int(math.sqrt(percent / 100 * memory_bytes / 8))
    block = 192 if n >= 192 * 4 * ranks // p else 32
    # Below this, some of the tests have too little data for each rank.
    least = 128 * math.ceil(math.sqrt(ranks))
    return {"n": max(n // block * block, least), "block": block, "p": p, "q": ranks // p}


if __name__ == "__main__":
    percent, node_bytes, nodes, ranks = map(int, sys.argv[1:])
    Path("hpccinf.txt").write_text(TEMPLATE.format(**problem(percent, node_bytes * nodes, ranks)))
