"""From a subject's outputs to figures: errors, faults, parity and tolerances."""
