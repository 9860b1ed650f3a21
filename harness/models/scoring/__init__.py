"""Holding rows out, and scoring models on them."""
