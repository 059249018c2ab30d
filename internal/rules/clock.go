package rules

import (
	"slices"
	"time"
)

// MedianSkew is how far the cluster's time is ahead of the controller's. It is the median among the
// controller and the hosts that have these skews, so that no one wrong clock dates certificates.
func MedianSkew(hosts []time.Duration) time.Duration {
	skews := append([]time.Duration{0}, hosts...)
	slices.Sort(skews)
	low, high := skews[(len(skews)-1)/2], skews[len(skews)/2]
	if low.Abs() < high.Abs() {
		return low
	}
	return high
}
