"""What a step's body asks for: models, tools and sub-runs, and the journal that keeps the results."""
