"""The command line: options in, library calls, output out."""
