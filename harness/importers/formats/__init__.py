"""One file a tool. Each has a `FORMAT`, which `importers/recognition.py` lists."""
