"""Trees, and pure functions of trees."""
