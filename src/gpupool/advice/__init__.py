"""`gpupool why`: why a pod does not run, and the smallest changes that would let it. And `gpupool quota`."""
