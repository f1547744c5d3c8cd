// With this file, every second call of shmgets.go goes through libc.
package main

// #include <sys/shm.h>
import "C"

func init() {
	ways = append(ways, func() error {
		if id, errno := C.shmget(key, 1, create); id < 0 {
			return errno
		}
		return nil
	})
}
