package kubeplan

import (
	"fmt"
	"strings"
)

// grouped says a sentence once, however many hosts it applies to.
type grouped struct {
	sentences []string
	hosts     map[string][]string
}

func (g *grouped) add(host, sentence string) {
	if g.hosts == nil {
		g.hosts = map[string][]string{}
	}
	if g.hosts[sentence] == nil {
		g.sentences = append(g.sentences, sentence)
	}
	g.hosts[sentence] = append(g.hosts[sentence], host)
}

func (g *grouped) lines() []string {
	const named = 5
	var lines []string
	for _, sentence := range g.sentences {
		hosts := g.hosts[sentence]
		who := strings.Join(hosts[:min(len(hosts), named)], ", ")
		if len(hosts) > named {
			who += fmt.Sprintf(" and %d more", len(hosts)-named)
		}
		lines = append(lines, who+": "+sentence)
	}
	return lines
}
