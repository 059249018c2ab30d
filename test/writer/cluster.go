package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/connectivity"
)

type credentials struct{ ca, cert, key string }

// cluster holds one connection to each member. A member serves its client port only from
// when it has joined until it stops, so quorum was lost if half the connections were ever down.
type cluster struct {
	size int

	mu         sync.Mutex
	clients    map[string]*clientv3.Client
	quorumLost bool
}

// connect returns once every member has been tried.
func connect(files credentials, urls []string) *cluster {
	c := &cluster{size: len(urls), clients: map[string]*clientv3.Client{}}
	var tried sync.WaitGroup
	for _, url := range urls {
		tried.Add(1)
		go c.follow(files, url, sync.OnceFunc(tried.Done))
	}
	tried.Wait()
	return c
}

func (c *cluster) follow(files credentials, url string, tried func()) {
	for ; ; time.Sleep(pause) {
		client, err := dial(files, url)
		if err != nil {
			tried()
			continue
		}
		c.markUp(url, client)
		tried()
		client.ActiveConnection().WaitForStateChange(context.Background(), connectivity.Ready)
		c.markDown(url)
		_ = client.Close()
	}
}

// dial reads the files anew each time, because the CA may be replaced under the writer.
func dial(files credentials, url string) (*clientv3.Client, error) {
	config, err := transport.TLSInfo{TrustedCAFile: files.ca, CertFile: files.cert, KeyFile: files.key}.ClientConfig()
	if err != nil {
		return nil, err
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            []string{url},
		TLS:                  config,
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	connection := client.ActiveConnection()
	connection.Connect()
	for state := connection.GetState(); state != connectivity.Ready; state = connection.GetState() {
		if state == connectivity.TransientFailure || !connection.WaitForStateChange(ctx, state) {
			_ = client.Close()
			return nil, errors.New("no connection")
		}
	}
	return client, nil
}

func (c *cluster) markUp(url string, client *clientv3.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clients[url] = client
}

func (c *cluster) markDown(url string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.clients, url)
	if len(c.clients) <= c.size/2 {
		c.quorumLost = true
	}
}

// connected lists the clients in a stable order, so that taking turns reaches them all.
func (c *cluster) connected() []*clientv3.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.clients), func(a, b *clientv3.Client) int {
		return strings.Compare(a.Endpoints()[0], b.Endpoints()[0])
	})
}

func (c *cluster) lostQuorum() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.quorumLost
}
