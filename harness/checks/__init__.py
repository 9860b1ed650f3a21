"""`harness check`: the nodes, their programs, the load test, and the rules for meters."""
