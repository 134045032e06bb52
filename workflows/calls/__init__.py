"""What a step's body asks for: models, tools, sub-runs and sleeps, and the delivery of their results."""
