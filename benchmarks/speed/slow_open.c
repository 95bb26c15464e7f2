/* For LD_PRELOAD: delays every open of a file or folder under SLOW_OPEN_UNDER, as a network file
   system does, and counts them in the first 8 bytes of the file SLOW_OPEN_COUNTER. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const char *under;
static long nanoseconds;
static uint64_t *counter;

__attribute__((constructor)) static void start(void) {
    int file = open(getenv("SLOW_OPEN_COUNTER"), O_RDWR);
    counter = mmap(NULL, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    nanoseconds = atol(getenv("SLOW_OPEN_NANOSECONDS"));
    under = getenv("SLOW_OPEN_UNDER");
}

static void delay(const char *path) {
    if (!under || strncmp(path, under, strlen(under)))
        return;
    __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED);
    struct timespec left = {0, nanoseconds};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

/* The mode is read even where none was passed, in which case the real call ignores it. */
#define DELAYED(name, parameters, ...)                                                             \
    int name parameters {                                                                          \
        static int(*real) parameters;                                                              \
        if (!real)                                                                                 \
            real = dlsym(RTLD_NEXT, #name);                                                        \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        int mode = va_arg(rest, int);                                                              \
        va_end(rest);                                                                              \
        delay(path);                                                                               \
        return real(__VA_ARGS__, mode);                                                            \
    }

DELAYED(open, (const char *path, int flags, ...), path, flags)
DELAYED(open64, (const char *path, int flags, ...), path, flags)
DELAYED(openat, (int folder, const char *path, int flags, ...), folder, path, flags)
DELAYED(openat64, (int folder, const char *path, int flags, ...), folder, path, flags)

DIR *opendir(const char *path) {
    DIR *(*real)(const char *) = dlsym(RTLD_NEXT, "opendir");
    delay(path);
    return real(path);
}
