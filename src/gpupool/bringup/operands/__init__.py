"""The pods that install the driver and the container toolkit, and their DaemonSets."""
