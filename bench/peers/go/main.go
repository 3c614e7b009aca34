// Go's contestant: one x/time/rate limiter for each key. See ../../worker.py.
//
//	contestant TAPE mutex|sync
//
// A map with a mutex suits one thread, and a sync.Map suits several.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const keySize = 13

type decider func(key string) bool

// Both maps clone a new key, since a request's bytes do not outlast it.
func openMutexMap(limit rate.Limit, burst int) decider {
	var mutex sync.Mutex
	limiters := map[string]*rate.Limiter{}
	return func(key string) bool {
		mutex.Lock()
		limiter := limiters[key]
		if limiter == nil {
			limiter = rate.NewLimiter(limit, burst)
			limiters[strings.Clone(key)] = limiter
		}
		mutex.Unlock()
		return limiter.Allow()
	}
}

func openSyncMap(limit rate.Limit, burst int) decider {
	var limiters sync.Map
	return func(key string) bool {
		limiter, found := limiters.Load(key)
		if !found {
			limiter, _ = limiters.LoadOrStore(strings.Clone(key), rate.NewLimiter(limit, burst))
		}
		return limiter.(*rate.Limiter).Allow()
	}
}

func timeThreads(decide decider, keys []string, passes, threads int) {
	var total atomic.Int64
	var group sync.WaitGroup
	start := time.Now()
	for share := range slices.Chunk(keys, len(keys)/threads) {
		group.Go(func() {
			var admitted int64
			for range passes {
				for _, key := range share {
					if decide(key) {
						admitted++
					}
				}
			}
			total.Add(admitted)
		})
	}
	group.Wait()
	fmt.Println(total.Load(), time.Since(start).Nanoseconds())
}

func timeEachCall(decide decider, keys []string) {
	admitted := 0
	times := make([]int64, len(keys))
	for i, key := range keys {
		start := time.Now()
		if decide(key) {
			admitted++
		}
		times[i] = time.Since(start).Nanoseconds()
	}
	slices.Sort(times)
	last := len(times) - 1
	fmt.Println(admitted, times[last-len(times)/10000], times[last])
}

func readTape(path string) []string {
	bytes, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	tape := string(bytes)
	keys := make([]string, len(tape)/keySize)
	for i := range keys {
		keys[i] = tape[i*keySize:][:keySize]
	}
	return keys
}

func main() {
	keys := readTape(os.Args[1])
	open := map[string]func(rate.Limit, int) decider{
		"mutex": openMutexMap,
		"sync":  openSyncMap,
	}[os.Args[2]]
	// Garbage that was still resident would hide the limiters' memory.
	debug.FreeOSMemory()
	fmt.Println(0)

	var decide decider
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var a, b, passes, threads int
		scan := func(format string, numbers ...any) bool {
			_, err := fmt.Sscanf(lines.Text(), format, numbers...)
			return err == nil
		}
		switch {
		case scan("open %d %d", &a, &b):
			decide = open(rate.Limit(float64(a)*1000/float64(b)), a)
			fmt.Println(0)
		case scan("time %d %d %d %d", &a, &b, &passes, &threads):
			timeThreads(decide, keys[a:][:b], passes, threads)
		case scan("tail %d %d", &a, &b):
			timeEachCall(decide, keys[a:][:b])
		default:
			log.Fatal("not a valid command: ", lines.Text())
		}
	}
}
