"""Other tools' logs become a recording. Each format is told by its content."""
