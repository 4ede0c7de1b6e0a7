"""Initialisation for grammar induction: a vocabulary, initial weights and soft brackets."""
