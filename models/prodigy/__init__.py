"""PRODIGY: new classes of nodes or edges from a few examples, in context (Huang et al., NeurIPS 2023)."""
