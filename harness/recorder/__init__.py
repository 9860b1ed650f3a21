"""Meter streams to disk: every meter is kept open and read, whatever the others do."""
