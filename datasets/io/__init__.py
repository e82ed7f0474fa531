"""Reading tables, finding columns, parsing cells and writing tables."""
