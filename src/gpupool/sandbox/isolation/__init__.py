"""Machines made of namespaces and cgroups. Standard library only, so that entering one is quick."""
