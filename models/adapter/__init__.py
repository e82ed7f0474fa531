"""A molecule network and a knowledge-graph network joined by query tokens, for the interactions of new drugs."""
