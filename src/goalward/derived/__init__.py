"""Pure functions over records, which the running workflow and the readers of its history must agree on."""
