"""`gpupool run`: shares on one machine, with no Kubernetes."""
