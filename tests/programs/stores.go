// Makes 2,000 stores into shared memory, from four goroutines that the collector interrupts.
package main

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"
)

func main() {
	rights, flags := syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED|syscall.MAP_ANON
	memory, err := syscall.Mmap(-1, 0, 4096, rights, flags)
	if err != nil {
		panic(err)
	}
	sum := (*int64)(unsafe.Pointer(&memory[0]))
	var group sync.WaitGroup
	for worker := 0; worker < 4; worker++ {
		group.Add(1)
		go func() {
			defer group.Done()
			for round := 0; round < 500; round++ {
				atomic.AddInt64(sum, 1)
				if round%100 == 0 {
					runtime.GC()
				}
			}
		}()
	}
	group.Wait()
	fmt.Println("sum", *sum)
}
