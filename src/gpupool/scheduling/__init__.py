"""Who holds what, where a request goes, and why it does not fit. Pure."""
