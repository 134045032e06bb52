"""What the activities of one worker share: slots, a cache and an inbox."""
