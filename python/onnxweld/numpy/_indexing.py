"""The namespace's indexing."""
