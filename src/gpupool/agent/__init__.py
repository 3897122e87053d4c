"""The node agent: inventory, health, labels, the device plugin and the tenants' files."""
