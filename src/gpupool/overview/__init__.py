"""Cards and their tenants, for people and for programs."""
