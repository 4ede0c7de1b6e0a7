"""Distributions over the trees of a batch of sentences. `Model.build_distribution` selects among them."""
