/* Tells a compiler that lacks a library from a program that does not compile. */
#include <errno.h>

int main(void) { return 0; }
