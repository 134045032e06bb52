"""What users write with: agents, tools and the Context, and their values as JSON."""
