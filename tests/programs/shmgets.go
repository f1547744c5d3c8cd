// Calls shmget as often as the number that its argument begins with, from several threads, and
// prints "ok" or "ENOSPC" for each call.
package main

import (
	"fmt"
	"os"
	"sync"
	"syscall"
)

const key, create = 0xe2e1, 01600

var ways = []func() error{func() error {
	if _, _, errno := syscall.Syscall(syscall.SYS_SHMGET, key, 1, create); errno != 0 {
		return errno
	}
	return nil
}}

func main() {
	var count int
	fmt.Sscanf(os.Args[1], "%d", &count)
	words := map[error]string{nil: "ok", syscall.ENOSPC: "ENOSPC"}
	var calls sync.WaitGroup
	for i := 0; i < count; i++ {
		calls.Add(1)
		go func(i int) {
			fmt.Println(words[ways[i%len(ways)]()])
			calls.Done()
		}(i)
		// The first few are made in order.
		if i < 8 {
			calls.Wait()
		}
	}
	calls.Wait()
}
