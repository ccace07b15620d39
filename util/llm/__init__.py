"""What a model's behaviour means: its failures, its limits and its reasoning. No client is imported."""
