"""The namespace's linear algebra."""
