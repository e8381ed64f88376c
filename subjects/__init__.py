"""What is audited: one adapter for each framework or language."""
