"""The namespace's statistics."""
