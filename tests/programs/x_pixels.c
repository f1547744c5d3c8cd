/* Has an X server copy its screen into a shared segment, and checks that the pixels came there. */
#include <X11/Xlib.h>
#include <X11/extensions/XShm.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>

enum { SIDE = 16, SIZE = 4096, UNWRITTEN = 0x55 };

int main(int argc, char **argv) {
    if (argc != 2) errx(2, "usage: x_pixels DISPLAY");
    Display *display = XOpenDisplay(argv[1]);
    if (!display) errx(2, "cannot open display %s", argv[1]);
    XShmSegmentInfo segment = {.shmid = shmget(IPC_PRIVATE, SIZE, 0600)};
    segment.shmaddr = shmat(segment.shmid, NULL, 0);
    if (segment.shmaddr == (void *)-1) err(2, "shmat");
    shmctl(segment.shmid, IPC_RMID, NULL);
    memset(segment.shmaddr, UNWRITTEN, SIZE);

    XImage *image = XShmCreateImage(display, DefaultVisual(display, 0), DefaultDepth(display, 0),
                                    ZPixmap, segment.shmaddr, &segment, SIDE, SIDE);
    XShmAttach(display, &segment);
    XShmGetImage(display, DefaultRootWindow(display), image, 0, 0, AllPlanes);
    if (segment.shmaddr[0] == UNWRITTEN) errx(1, "the pixels went elsewhere");
    puts("the pixels arrived");
    return XCloseDisplay(display);
}
