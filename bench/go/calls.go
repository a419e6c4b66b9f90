// Times Allow from Go, on the work of ../peer.go, and prints its figures: calls LIMIT KEYS CALLS
package main

import (
	"fmt"
	"log"
	"math/rand"
	"os"
	"runtime"
	"strconv"
	"time"

	penstock "penstock/bindings/go"
)

func key(number int) string {
	address := uint32(number) * 2654435761
	return fmt.Sprintf("%d.%d.%d.%d", address>>24, address>>16&255, address>>8&255, address&255)
}

func main() {
	limiter, err := penstock.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	keys, _ := strconv.Atoi(os.Args[2])
	calls, _ := strconv.Atoi(os.Args[3])
	for i := 0; i < keys; i++ {
		limiter.Allow(key(i))
	}
	drawn := make([]string, calls)
	for i := range drawn {
		drawn[i] = key(rand.Intn(keys))
	}
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	allowed, start := 0, time.Now()
	for _, key := range drawn {
		if limiter.Allow(key) {
			allowed++
		}
	}
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	fmt.Printf(`{"ns": %f, "allowed": %d, "allocations": %d}`, float64(elapsed)/float64(calls), allowed, after.Mallocs-before.Mallocs)
}
