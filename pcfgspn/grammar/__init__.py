"""The grammar, its file formats, its analysis and its conversion to CNF."""
