"""From measurements to findings. docs/diagnosis.md gives the evidence for each kind."""
