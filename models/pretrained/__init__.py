"""Weights that were pre-trained on computed properties, and their use by the pair learners (docs/pretraining.md)."""
