"""From a checkpoint and photos to explanations, pictures and reports."""
