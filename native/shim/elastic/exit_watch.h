/* A parked process is not restored just to exit, so the driver's own exit handlers may block for good. */
#ifndef GPUPOOL_EXIT_WATCH_H
#define GPUPOOL_EXIT_WATCH_H

/* For the thread that is in exit(). If it gets stuck, the exit is finished for it, with the same status. */
void exit_watch_start(int status);

#endif
