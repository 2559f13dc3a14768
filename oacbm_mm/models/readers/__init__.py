"""From maps to concept scores."""
