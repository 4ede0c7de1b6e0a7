"""Readers of CSV, TSV, JSON and xlsx tables, and the joining of rows of words or regions into texts."""
