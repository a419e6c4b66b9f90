//go:build ignore

// The work of decide.c, on golang.org/x/time/rate with its limiters in a map under a mutex.
//
//	peer PER_SECOND BURST KEYS CALLS
package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

type keyed struct {
	mutex    sync.Mutex
	limiters map[string]*rate.Limiter
	limit    rate.Limit
	burst    int
}

func (k *keyed) allow(key string) bool {
	k.mutex.Lock()
	limiter := k.limiters[key]
	if limiter == nil {
		limiter = rate.NewLimiter(k.limit, k.burst)
		k.limiters[key] = limiter
	}
	k.mutex.Unlock()
	return limiter.Allow()
}

func keyFor(number uint32) string {
	a := number * 2654435761
	return fmt.Sprintf("%d.%d.%d.%d", a>>24, a>>16&255, a>>8&255, a&255)
}

// drawKeys returns the keys of all the calls end to end, and their sizes.
func drawKeys(keys, calls int) (string, []uint8) {
	var text strings.Builder
	sizes := make([]uint8, calls)
	random := uint64(1)
	for i := 0; keys > 0 && i < calls; i++ {
		random = random*6364136223846793005 + 1442695040888963407
		size, _ := text.WriteString(keyFor(uint32((random >> 33) % uint64(keys))))
		sizes[i] = uint8(size)
	}
	return text.String(), sizes
}

func liveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func argument(index int) float64 {
	number, err := strconv.ParseFloat(os.Args[index], 64)
	if err != nil {
		panic(err)
	}
	return number
}

func main() {
	all := keyed{limiters: map[string]*rate.Limiter{}, limit: rate.Limit(argument(1)), burst: int(argument(2))}
	keys, calls := int(argument(3)), int(argument(4))
	text, sizes := drawKeys(keys, calls)
	single := rate.NewLimiter(all.limit, all.burst)
	bytes := liveBytes()
	for i := 0; i < keys; i++ {
		all.allow(keyFor(uint32(i)))
	}
	bytes = liveBytes() - bytes

	allowed := 0
	start := time.Now()
	for _, size := range sizes {
		if keys == 0 && single.Allow() || keys > 0 && all.allow(text[:size]) {
			allowed++
		}
		text = text[size:]
	}
	ns := float64(time.Since(start).Nanoseconds()) / float64(calls)
	fmt.Printf("{\"ns\": %f, \"bytes\": %f, \"allowed\": %d, \"keys\": %d}\n", ns, bytes, allowed, len(all.limiters))
}
