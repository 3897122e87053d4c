"""Whether a case's pods get room, and what keeps them out, from as much as the asker may read."""
