"""The pods in question, as they are or with a change supposed, and their trial by the scheduler's code."""
