"""One reader per built-in dataset."""
