"""What keeps one client from using up a listener. SECURITY.md has the figures and the reasons."""
