"""Why a pod does not run, and the smallest changes that would let it."""
