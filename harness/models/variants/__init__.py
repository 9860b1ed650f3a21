"""A kernel variant's cost: `surrogate`, and the networks of Tiwari et al. (2012)."""
