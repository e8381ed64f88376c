"""The types that the rest of the engine shares. Only `job` and `result` need pydantic."""
