"""From a checkpoint and photos to explanations, corrections and exports."""
