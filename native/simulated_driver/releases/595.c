/* The release that the library is compared with. Mirrored in layout.py. */
const int release_cuda_version = 13020;
