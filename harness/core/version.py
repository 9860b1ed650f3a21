"""The release of harness."""

__version__ = "0.2.0"
