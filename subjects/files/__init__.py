"""Users' files: tables of inputs and outputs, Python modules, and what a source file includes."""
