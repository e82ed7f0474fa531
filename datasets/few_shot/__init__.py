"""Labelled nodes or edges of one large graph, split by class."""
