"""Validates sentences and their evidence, and encodes them as the arrays that `infer` takes."""
