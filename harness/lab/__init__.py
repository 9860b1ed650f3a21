"""Reaching nodes, and talking to the probe on each."""
