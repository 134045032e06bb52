"""What users declare: agents, actions, conditions and tools."""
