"""Sentences, stimulus tables, treebanks and bracket scores."""
