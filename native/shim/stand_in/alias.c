/* Claims the unversioned soname, so that dlopen("libcuda.so") cannot reach the driver directly.
 * It defines nothing: dlsym on its handle goes on to the stand-in, which this reference makes a dependency.
 */
void TARGET(void);
__attribute__((used)) static void (*const dependency)(void) = TARGET;
