"""Real parts for tests: a model endpoint, processes, a payment service."""
