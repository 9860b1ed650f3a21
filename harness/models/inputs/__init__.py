"""From data of any kind to rows, features and a target."""
