"""Numbers as people read them, and the blocks of an HTML page."""
