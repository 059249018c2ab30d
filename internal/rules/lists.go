package rules

import (
	"slices"
)

func Filter[List ~[]Item, Item any](list List, keep func(Item) bool) List {
	return slices.DeleteFunc(slices.Clone(list), func(item Item) bool { return !keep(item) })
}
