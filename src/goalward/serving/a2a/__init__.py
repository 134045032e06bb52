"""An agent as an A2A agent. It needs the `a2a` extra."""
