"""Photos, the cache, run folders and safe writes."""
