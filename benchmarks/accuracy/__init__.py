"""How good the models and their explanations are (docs/results.md)."""
