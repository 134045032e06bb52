"""What the activities of one worker share: its slots, inbox, roster, crash suspects and transcript cache."""
