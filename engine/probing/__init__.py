"""The probes: whether outputs depend on how the inputs are passed."""
