"""The command line: the only place that prints, and where the two branches meet."""
