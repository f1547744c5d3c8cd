// Maps a sparse file of 16 MiB in /dev/shm, and touches as many pages as its argument says.
package main

import (
	"log"
	"os"
	"strconv"
	"syscall"
)

const path, size, page = "/dev/shm/room.go", 16 << 20, 4096

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	pages, err := strconv.Atoi(os.Args[1])
	check(err)
	file, err := os.Create(path)
	check(err)
	check(os.Remove(path))
	check(file.Truncate(size))
	access := syscall.PROT_READ | syscall.PROT_WRITE
	memory, err := syscall.Mmap(int(file.Fd()), 0, size, access, syscall.MAP_SHARED)
	check(err)
	// From the end, so that a page's offset says nothing about the room that is used.
	for i := 1; i <= pages; i++ {
		memory[size-i*page] = 1
	}
}
