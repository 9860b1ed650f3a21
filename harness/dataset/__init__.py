"""From raw streams to labelled tables, and from tables to a deposit."""
