"""Models for mmseg."""
