"""EM and its relatives, treebank estimation and split-merge."""
