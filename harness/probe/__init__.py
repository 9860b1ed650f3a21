"""The program that runs on a node. Standard library only, and Python 3.6 or later."""
