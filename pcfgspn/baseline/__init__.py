"""The parse chart as a factor graph, for comparison."""
