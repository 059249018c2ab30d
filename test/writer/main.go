// Command writer checks that an etcd cluster keeps its writes and its quorum.
//
// It prints "ready" after its first write, writes numbered keys until stdin closes,
// reads every acknowledged one back from each member, and prints a report as JSON.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	pause       = 20 * time.Millisecond
	tryDeadline = 500 * time.Millisecond
	patience    = time.Minute
)

type report struct {
	Acknowledged int     `json:"acknowledged"`
	Lost         int     `json:"lost"`
	LongestGap   float64 `json:"longest_gap"` // seconds without an acknowledged write
	QuorumLost   bool    `json:"quorum_lost"`
}

func main() {
	var files credentials
	flag.StringVar(&files.ca, "cacert", "", "trusted CAs")
	flag.StringVar(&files.cert, "cert", "", "client certificate")
	flag.StringVar(&files.key, "key", "", "client key")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: writer -cacert FILE -cert FILE -key FILE URL-OF-EACH-VOTING-MEMBER...")
	}
	if err := run(connect(files, flag.Args())); err != nil {
		log.Fatal(err)
	}
}

func run(members *cluster) error {
	w := writer{members: members, prefix: "/writer/" + rand.Text() + "/"}
	first, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if !w.writeNext(first) {
		return errors.New("the cluster accepted no write")
	}
	fmt.Println("ready")

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	var longest time.Duration
	for ctx.Err() == nil {
		last := time.Now()
		time.Sleep(pause)
		w.writeNext(ctx)
		longest = max(longest, time.Since(last))
	}

	lost, err := w.countLost()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(report{w.acknowledged, lost, longest.Seconds(), members.lostQuorum()})
}

type writer struct {
	members      *cluster
	prefix       string
	tries        int
	acknowledged int
}

// writeNext offers the next key to one member after another, until one takes it or ctx ends.
func (w *writer) writeNext(ctx context.Context) bool {
	number := strconv.Itoa(w.acknowledged)
	for ; ctx.Err() == nil; time.Sleep(pause) {
		clients := w.members.connected()
		if len(clients) == 0 {
			continue
		}
		w.tries++
		try, cancel := context.WithTimeout(ctx, tryDeadline)
		_, err := clients[w.tries%len(clients)].Put(try, w.prefix+number, number)
		cancel()
		if err == nil {
			w.acknowledged++
			return true
		}
	}
	return false
}

// countLost counts the acknowledged writes that any connected member lacks.
func (w *writer) countLost() (int, error) {
	for deadline := time.Now().Add(patience); ; time.Sleep(pause) {
		lost, err := w.readBack()
		if err == nil || time.Now().After(deadline) {
			return lost, err
		}
	}
}

func (w *writer) readBack() (int, error) {
	clients := w.members.connected()
	if len(clients) == 0 {
		return 0, errors.New("cannot read the writes back: no member is reachable")
	}
	lost := map[int]bool{}
	for _, client := range clients {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		response, err := client.Get(ctx, w.prefix, clientv3.WithPrefix())
		cancel()
		if err != nil {
			return 0, fmt.Errorf("cannot read the writes back from %v: %w", client.Endpoints(), err)
		}
		stored := map[string]string{}
		for _, kv := range response.Kvs {
			stored[string(kv.Key)] = string(kv.Value)
		}
		for i := range w.acknowledged {
			if number := strconv.Itoa(i); stored[w.prefix+number] != number {
				lost[i] = true
			}
		}
	}
	return len(lost), nil
}
