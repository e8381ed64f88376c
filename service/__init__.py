"""The FastAPI app, its job queue and its access control."""
