"""The weight tables of a bilinear layer, one layout for each sparsity pattern. Start with `reference.py`."""
