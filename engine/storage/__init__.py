"""From a case's outcome to a stored run."""
