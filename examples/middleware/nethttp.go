// A net/http middleware that asks `tidegate serve` about each request.
//
//	tidegate serve --config tidegate.yaml &
//	go run nethttp.go
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

type item struct {
	Rule string `json:"rule"`
	Key  string `json:"key"`
}

type result struct {
	Allowed      bool
	Status       int
	Delay        float64
	Headers      map[string]string
	Body, Detail string
}

var client = http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 100}}

func acquire(server string, items []item) (decided result, err error) {
	body, _ := json.Marshal(map[string][]item{"items": items})
	answer, err := client.Post(server+"/v1/acquire", "application/json", bytes.NewReader(body))
	if err != nil {
		return decided, err
	}
	defer answer.Body.Close()
	if err = json.NewDecoder(answer.Body).Decode(&decided); err == nil && answer.StatusCode != 200 {
		err = errors.New(decided.Detail)
	}
	return decided, err
}

func rateLimit(server string, itemsOf func(*http.Request) []item, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		decided, err := acquire(server, itemsOf(r))
		if err != nil {
			log.Print("tidegate: ", err)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		for name, value := range decided.Headers {
			w.Header().Set(name, value)
		}
		if !decided.Allowed {
			w.WriteHeader(decided.Status)
			io.WriteString(w, decided.Body)
			return
		}
		time.Sleep(time.Duration(decided.Delay * float64(time.Second)))
		next(w, r)
	}
}

// Behind a proxy, RemoteAddr is the proxy's address: take the client's from its header instead.
func itemsOf(r *http.Request) []item {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	key := r.Header.Get("X-Api-Key")
	if key == "" {
		key = "ip:" + address
	}
	return []item{{"address", address}, {"customer", key}}
}

func setting(name, otherwise string) string {
	if value := os.Getenv(name); value != "" {
		return value
	}
	return otherwise
}

func main() {
	hello := func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, "hello\n") }
	limited := rateLimit(setting("TIDEGATE_URL", "http://127.0.0.1:8429"), itemsOf, hello)
	log.Fatal(http.ListenAndServe("127.0.0.1:"+setting("PORT", "3000"), limited))
}
