"""Tables, trees, plots and HTML."""
