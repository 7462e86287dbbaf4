"""Tables to terminal and HTML."""
