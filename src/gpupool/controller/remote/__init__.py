"""Keeps the server pods of tenants whose cards are on other nodes. See docs/reference/remote.md."""
