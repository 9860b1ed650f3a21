"""The functions behind every command. They print nothing, and return typed results."""
