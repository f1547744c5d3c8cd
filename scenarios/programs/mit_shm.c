/* An X client that shares a segment with the server, as Wine does for each window's pixels. */
#include <X11/Xlib.h>
#include <X11/extensions/XShm.h>
#include <err.h>
#include <stdio.h>
#include <sys/shm.h>

int main(int argc, char **argv) {
    if (argc != 2) errx(2, "usage: mit_shm DISPLAY");
    Display *display = XOpenDisplay(argv[1]);
    if (!display) errx(2, "cannot open display %s", argv[1]);
    XShmSegmentInfo pixels = {.shmid = shmget(IPC_PRIVATE, 65536, 0600)};
    pixels.shmaddr = shmat(pixels.shmid, NULL, 0);
    if (pixels.shmaddr == (void *)-1) err(2, "shmat");
    shmctl(pixels.shmid, IPC_RMID, NULL);
    XShmAttach(display, &pixels);
    XSync(display, False);
    puts("the server attached");
    return XCloseDisplay(display);
}
