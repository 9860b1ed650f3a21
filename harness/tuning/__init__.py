"""The search for the best variant, in a lab or on a measured table."""
