"""REST: is a triple true, on a graph of entities never seen? (Liu et al., NeurIPS 2023)."""
