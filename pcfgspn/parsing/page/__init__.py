"""The HTML page of a sentence. It is here, below `report`, because a `Chart` displays itself with it."""
