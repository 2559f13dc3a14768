"""The visualizer, overlays, pages and plots."""
