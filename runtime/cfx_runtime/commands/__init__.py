"""The `cfx` command."""
