"""The engine: layers, semirings, the upward and downward pass, and their kernels."""
