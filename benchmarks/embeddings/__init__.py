"""The example embedding service and its model, beside torch."""
