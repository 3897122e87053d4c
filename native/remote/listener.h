/* What confine.c tells the library that it preloads. */
#ifndef GPUPOOL_LISTENER_H
#define GPUPOOL_LISTENER_H

#define LISTENER_LIBRARY "libgpupool-listener.so"
#define SOCKET_VARIABLE "GPUPOOL_ENGINE_SOCKET"

#endif
