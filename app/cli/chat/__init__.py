"""The interactive chat: its state, its loop and its slash commands."""
