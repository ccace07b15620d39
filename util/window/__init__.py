"""What the model sees: counting, clipping, cutting, the summary, and what to try after a refusal."""
