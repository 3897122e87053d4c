/* Claims the unversioned soname, so that dlopen("libcuda.so") cannot reach the driver directly.
 * dlsym on its handle goes on to the stand-in, which this reference makes a dependency.
 */
void TARGET(void);
__attribute__((used)) static void (*const dependency)(void) = TARGET;

/* A program built with AddressSanitizer refuses to start behind a preloaded library, in case that replaces
 * malloc. These do not. The program's own options still win. */
__attribute__((no_sanitize("address"))) const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}
