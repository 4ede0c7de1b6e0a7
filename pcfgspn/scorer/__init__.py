"""Span scorers: networks whose odds of labelled spans and tags multiply the weights of a grammar's trees."""
