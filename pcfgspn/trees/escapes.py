"""How the Penn Treebank writes round brackets that are words."""


def escape(text: str) -> str:
    """A word or label as it is written in a bracketed tree."""
    return text.replace("(", "-LRB-").replace(")", "-RRB-")


def unescape(text: str) -> str:
    return text.replace("-LRB-", "(").replace("-RRB-", ")")
