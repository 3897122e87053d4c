/* A release from before the checkpoint calls, which 550.map hides. Mirrored in layout.py. */
const int release_cuda_version = 12040;
