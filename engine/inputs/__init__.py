"""Which inputs a case has, and the batches in which a subject sees them."""
