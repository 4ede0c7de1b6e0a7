"""The partial trees of a prefix.

A *partial tree* is a sentence's tree truncated after the prefix's last word: the nodes that cover a word of the
prefix, and the empty ones between those. Its *spine* is the path from its root to that last word. A node of the
spine is *open* if it also covers a later word, and otherwise *closed*, as all other nodes are.
"""
