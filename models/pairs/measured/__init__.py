"""Using new measurements without training, and choosing the next ones (docs/deciding.md)."""
