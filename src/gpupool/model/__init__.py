"""The values that every part of gpupool exchanges. Pure."""
