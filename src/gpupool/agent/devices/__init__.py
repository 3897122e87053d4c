"""Gives a container its device nodes and driver files, and notices when it loses them."""
