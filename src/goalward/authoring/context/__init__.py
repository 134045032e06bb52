"""What users' code reaches at run time: the Context, models and the mailbox."""
