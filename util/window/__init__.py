"""What the model sees: counting, clipping, repairing and cutting. Nothing here writes or calls a model."""
