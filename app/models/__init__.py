"""From settings to a chat model, and from its failures to advice."""
