"""From a concept tree to embeddings."""
