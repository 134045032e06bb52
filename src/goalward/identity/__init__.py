"""Makes sure that what runs is the very tool, model or agent that the user passed."""
