"""Kubernetes' objects, put together as the scheduler sees them: for the controller, and for `gpupool why`."""
