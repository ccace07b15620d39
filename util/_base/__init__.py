"""Plumbing that knows nothing of chats."""
