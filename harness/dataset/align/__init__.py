"""Placing each channel in its node's time. `node.py` is the way in."""
