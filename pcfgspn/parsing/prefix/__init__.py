"""Quantities of sentence prefixes: surprisal, entropy and the next word."""
