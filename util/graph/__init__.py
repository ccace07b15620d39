"""Keeping a history in step with the state of a LangGraph agent. `MemoryMiddleware` is its door."""
