package inventory_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/inventory"
)

func TestLengthsOfTime(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30d": 720, "720h": 720, "1d12h": 36, "1.5D": 36, "30 days": 720, "1 day": 24, "1H60M": 2, "60m": 1,
	} {
		var got inventory.Duration
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, want*time.Hour, time.Duration(got), text)
	}
	for _, text := range []string{"30", "d", "-1d", "1y", "NaNd", "1e9d", "soon"} {
		require.ErrorContains(t, new(inventory.Duration).UnmarshalText([]byte(text)), "such as 30d", text)
	}
	for _, text := range []string{"12M", "6 M", "1d1M"} {
		assert.ErrorContains(t, new(inventory.Duration).UnmarshalText([]byte(text)), "months or minutes", text)
	}
}

func TestAKeywordMayBeNewButNotMistyped(t *testing.T) {
	var keyword inventory.Keyword
	for _, text := range []string{"cilium", "kube-ovn", "custom_cni", "future2"} {
		require.NoError(t, keyword.UnmarshalText([]byte(text)))
		assert.EqualValues(t, text, keyword)
	}
	for _, text := range []string{"Cilium", "cilium.", "cilium # a comment in [all:vars]", "ｃｉｌｉｕｍ"} {
		require.ErrorContains(t, keyword.UnmarshalText([]byte(text)), "no value that Kubespray knows")
	}
}

func FuzzDuration(f *testing.F) {
	f.Add("1d12h")
	f.Fuzz(func(t *testing.T, text string) {
		var duration inventory.Duration
		if duration.UnmarshalText([]byte(text)) == nil {
			assert.GreaterOrEqual(t, duration, inventory.Duration(0))
		}
	})
}

func FuzzHostName(f *testing.F) {
	f.Add("node11.demo")
	f.Add("a/../b")
	f.Fuzz(func(t *testing.T, text string) {
		var name inventory.HostName
		if name.UnmarshalText([]byte(text)) == nil {
			assert.Equal(t, "/ssl", filepath.Dir("/ssl/node-"+string(name)+".pem"))
			assert.Regexp(t, `^[\w.:+-]{0,200}$`, name)
		}
	})
}
