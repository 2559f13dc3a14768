"""Models for mmpretrain."""
