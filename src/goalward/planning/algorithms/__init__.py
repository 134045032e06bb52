"""The search algorithms and their heuristics. Nothing here is public."""
