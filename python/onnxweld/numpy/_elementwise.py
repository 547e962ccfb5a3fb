"""The namespace's elementwise."""
