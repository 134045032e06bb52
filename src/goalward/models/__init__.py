"""Model clients, what they cost, and the faults of real endpoints."""
