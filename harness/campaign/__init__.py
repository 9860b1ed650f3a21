"""Plans, and the runner and recorder that turn them into a recording."""
