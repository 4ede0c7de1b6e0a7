"""The output writers of the commands."""
