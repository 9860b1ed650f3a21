"""Can a reading be true? The rules that the dataset build, `check` and a running campaign share."""
