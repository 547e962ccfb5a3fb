"""The namespace's searching."""
