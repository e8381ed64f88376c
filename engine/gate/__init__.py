"""The gate: is a run worse than its baseline? docs/gate.md gives the rules."""
