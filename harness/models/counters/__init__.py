"""Power from a node's counters: `auto`, and the models of Da Costa et al. (2020)."""
