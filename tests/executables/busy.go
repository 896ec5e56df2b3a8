// Keeps Go's runtime busy: goroutines, timers, collections, and the signals that preempt them.
package main

import (
	"fmt"
	"os"
	"runtime"
	"time"
)

func main() {
	results := make(chan int)
	for worker := 0; worker < 4; worker++ {
		go func() {
			var kept [][]byte
			// Long enough to be preempted.
			for start := time.Now(); time.Since(start) < 100*time.Millisecond; {
				kept = append(kept[len(kept)/2:], make([]byte, 4096))
			}
			runtime.GC()
			time.Sleep(time.Millisecond)
			results <- 1
		}()
	}
	path, _ := os.Executable()
	fmt.Print(<-results+<-results+<-results+<-results, " ", path)
}
