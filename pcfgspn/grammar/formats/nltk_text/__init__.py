"""The `nltk` format: rules as NLTK defines them and as people type them."""
