"""Meter drivers, one file each."""
