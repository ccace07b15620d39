"""The terminal: what a person sees and types. Nothing here knows of models or histories."""
