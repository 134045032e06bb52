"""What users declare: agents, actions, goals and conditions, and the loading of an app."""
