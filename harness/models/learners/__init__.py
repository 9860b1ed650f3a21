"""Numerical methods that several models share. They know nothing of power."""
