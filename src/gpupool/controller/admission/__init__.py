"""The webhook around the rules in `gpupool.admission`, and its certificates."""
