"""Stages that say where in a whole photo to look."""
