"""Turning result directories into a deposit, and checking one."""
